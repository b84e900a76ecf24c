#include "common/number.h"

#include <ctype.h>

int number_parse(const char *string, int base, uint64_t *ret) {
    if (!string || !isxdigit((unsigned char)string[0]))
        return -EINVAL;
    char *end;
    errno = 0;
    uint64_t value = strtoull(string, &end, base);
    if (errno != 0)
        return -ERANGE;
    if (*end != '\0')
        return -EINVAL;
    *ret = value;
    return 0;
}

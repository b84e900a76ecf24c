#include "proto/types/nccl_plugin.h"

#include <strings.h>

/* `list` has the form of "Simple" or "^LL,LL128", and ends at a semicolon or with the string. */
static bool names(const char *list, const char *protocol) {
    for (const char *name = list + (*list == '^');; name++) {
        size_t length = strcspn(name, ",;");
        if (length == strlen(protocol) && strncasecmp(name, protocol, length) == 0)
            return true;
        name += length;
        if (*name != ',')
            return false;
    }
}

/* The setting is a list for all operations, and then lists such as ";allreduce:Simple" for single
 * ones. Without the first, the other operations keep every protocol. */
bool nccl_proto_is_safe(const char *setting) {
    if (setting[0] == '\0' || setting[strcspn(setting, ":;")] == ':')
        return false;
    for (const char *list = setting;; list++) {
        if (names(list, "LL128") != (*list == '^'))
            return false;
        list = strchr(list, ':');
        if (!list)
            return true;
    }
}

#include "proto/types/nccl_plugin.h"

#include <strings.h>

static bool mentions(const char *list, const char *name) {
    for (const char *item = list + (*list == '^');; item++) {
        size_t length = strcspn(item, ",");
        if (length == strlen(name) && strncasecmp(item, name, length) == 0)
            return true;
        item += length;
        if (*item == '\0')
            return false;
    }
}

bool nccl_list_allows(const char *list, const char *name) {
    return mentions(list, name) != (*list == '^');
}

/* Since 2.24, a colon begins a list for a single operation. Earlier versions take that, or a
 * blank, for part of an unknown name. They also use every protocol if none is left. */
bool nccl_proto_is_safe(const char *setting) {
    return !strpbrk(setting, ":; \t") && !nccl_list_allows(setting, "LL128") &&
           (nccl_list_allows(setting, "LL") || nccl_list_allows(setting, "Simple"));
}

#include "client/nccl/protocols.h"

#include <strings.h>

#define UNSAFE ", which can corrupt data that gdrd's relay copies"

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

static bool allows(const char *list, const char *protocol) {
    return names(list, protocol) != (*list == '^');
}

/* The setting is a list for all operations, and then lists such as ";allreduce:Simple" for single
 * ones. Without the first, the other operations keep every protocol. */
static bool allows_only_simple(const char *setting) {
    if (setting[0] == '\0' || setting[strcspn(setting, ":;")] == ':')
        return false;
    for (const char *list = setting;; list++) {
        if (allows(list, "LL") || allows(list, "LL128"))
            return false;
        list = strchr(list, ':');
        if (!list)
            return true;
    }
}

int protocols_check(Error *error) {
    if (!allows_only_simple(string_or(getenv("NCCL_PROTO"), "")))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Set NCCL_PROTO=Simple on every rank, as 'gdrctl share --nccl' does.",
                         "NCCL_PROTO is unset or allows LL or LL128" UNSAFE);
    /* Sends and receives disregard NCCL_PROTO, and take LL whenever they have buffers for it. */
    if (strtoll(string_or(getenv("NCCL_ALLOC_P2P_NET_LL_BUFFERS"), "0"), NULL, 0) != 0)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Unset it on every rank.",
                         "NCCL_ALLOC_P2P_NET_LL_BUFFERS allows LL" UNSAFE);
    return 0;
}

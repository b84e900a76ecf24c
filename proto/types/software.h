/* The communication libraries whose versions gdrd compares with their known faults. */
#pragma once

#include "common/base.h"

/* gdrd's own library for unmodified programs, which a view reports too. */
#define PRELOAD_LIBRARY "libgdrshare.so"

typedef enum {
    SOFTWARE_NCCL,
    SOFTWARE_UCX,
    SOFTWARE_NVSHMEM,
    SOFTWARE_LIBFABRIC,
    SOFTWARE_OFI_NCCL,
    SOFTWARE_MSCCLPP,
    SOFTWARE_COUNT,
} Software;

/* Returns the library's key in the `versions` maps of io.gdrd.node. */
static inline const char *software_name(Software software) {
    static const char *const names[SOFTWARE_COUNT] = {
        [SOFTWARE_NCCL] = "nccl",
        [SOFTWARE_UCX] = "ucx",
        [SOFTWARE_NVSHMEM] = "nvshmem",
        [SOFTWARE_LIBFABRIC] = "libfabric",
        [SOFTWARE_OFI_NCCL] = "aws-ofi-nccl",
        [SOFTWARE_MSCCLPP] = "mscclpp",
    };
    return names[software];
}

/* A version is digits and dots. `version` may be NULL. */
static inline bool version_is_valid(const char *version) {
    return version && version[0] && version[strspn(version, "0123456789.")] == '\0';
}

/* Compares versions such as "2.23.4". A part that one of them lacks counts as 0. */
static inline bool version_is_before(const char *version, const char *other) {
    for (;;) {
        char *version_end, *other_end;
        unsigned long left = strtoul(version, &version_end, 10);
        unsigned long right = strtoul(other, &other_end, 10);
        if (left != right || (*version_end != '.' && *other_end != '.'))
            return left < right;
        version = *version_end == '.' ? version_end + 1 : version_end;
        other = *other_end == '.' ? other_end + 1 : other_end;
    }
}

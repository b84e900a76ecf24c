/* What a tenant can use up, and how much of it is allowed. */
#pragma once

#include "common/base.h"

typedef enum {
    RESOURCE_CONNECTIONS,
    RESOURCE_EXPORTS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_DESCRIPTORS_IN_FLIGHT,
    RESOURCE_PERSISTENT_BYTES,
    RESOURCE_METADATA_BYTES,
    RESOURCE_WAITERS,
    RESOURCE_COPIES,
    RESOURCE_QUEUED_BYTES,
    /* From here on, amounts for each minute. */
    RESOURCE_KEY_ATTEMPTS,
    RESOURCE_AUDIT_LINES,
    RESOURCE_COUNT,
} Resource;

typedef enum {
    SCOPE_NODE,
    SCOPE_WORKLOAD,
    SCOPE_COUNT,
} LimitScope;

typedef struct {
    const char *keys[SCOPE_COUNT]; /* in the configuration */
    uint64_t defaults[SCOPE_COUNT];
    const char *noun;
    const char *relief; /* what a tenant can do at the limit */
    bool is_bytes;
} ResourceKind;

extern const ResourceKind resource_kinds[RESOURCE_COUNT];

#define GPU_LIMIT_KEY "PersistentBytesPerGpu"

typedef struct {
    uint64_t most[RESOURCE_COUNT][SCOPE_COUNT];
    uint64_t persistent_bytes_per_gpu;
} Limits;

Limits limits_default(void);
/* Lowers the limits so that tenants cannot take the descriptors that gdrd and its operator need.
 * The kernel holds those in flight against the same number. */
void limits_fit_open_files(Limits *limits, uint64_t open_files);

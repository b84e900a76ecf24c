/* The resources that tenants can use up, and the limits on them. Each has one limit for the whole
 * node and one for each workload. daemon/tenant enforces them.
 *
 * The defaults suit gdrd.service, which allows 524288 open files, but gdrd may be started with as
 * few as 1024. If tenants could then reach the configured limits, gdrd would run out of fds first,
 * and could not even accept the operator's connection. So limits_fit() lowers the limits to what
 * this gdrd can really hold:
 *
 *   - Connections, readers, the fds of exports and their owners' pidfds draw on one pool,
 * OpenFiles. It is RLIMIT_NOFILE less an eighth, which is left to gdrd, its workers and its
 * operator.
 *   - An fd in flight has been sent and not yet received. It is not open in gdrd, but the kernel
 *     refuses to send more once the sender's user has RLIMIT_NOFILE of them. Replies get a quarter.
 *   - The fds in the restart store are in flight too (store/fd_bundle.h). Unless gdrd is privileged
 *     and so exempt from that check, the pool must therefore fit beside the replies' quarter.
 *   - Each export takes one entry of the restart store.
 *
 * A workload's limit shrinks in proportion to the node's, but not below what a large real job
 * needs, as long as that leaves room for others. */
#pragma once

#include "common/base.h"

typedef enum {
    RESOURCE_CONNECTIONS,
    RESOURCE_EXPORTS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_DESCRIPTORS_IN_FLIGHT,
    RESOURCE_OPEN_FILES,
    RESOURCE_PERSISTENT_BYTES,
    RESOURCE_PERSISTENT_HOST_BYTES,
    RESOURCE_METADATA_BYTES,
    RESOURCE_WAITERS,
    RESOURCE_READERS,
    RESOURCE_HELD_BUFFERS,
    RESOURCE_COPIES,
    RESOURCE_RELAY_RANKS,
    RESOURCE_QUEUED_BYTES,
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
    uint64_t least_share; /* The least that a workload can work with (tenant/shares.h). */
    const char *noun;     /* what messages call it */
    const char *remedy;   /* what a tenant can do at the limit */
    bool is_bytes;
    bool is_share_of_ram;    /* The defaults are percentages, and the configuration's may be. */
    bool is_open_file;       /* Each one also counts as one of RESOURCE_OPEN_FILES. */
    bool is_only_persistent; /* Nothing but persistent exports takes it. */
    bool is_rate;            /* It is counted for each minute. */
    bool is_fixed;           /* The configuration cannot set it. */
} ResourceKind;

extern const ResourceKind resource_kinds[RESOURCE_COUNT];

#define GPU_LIMIT_KEY "PersistentBytesPerGpu"

typedef struct {
    uint64_t most[RESOURCE_COUNT][SCOPE_COUNT];
    bool is_configured[RESOURCE_COUNT][SCOPE_COUNT];
    uint64_t persistent_bytes_per_gpu;

    /* limits_fit() sets these. */
    bool store_limits_exports; /* Exports has been lowered to the size of the restart store. */
    bool records_are_counted;  /* An export's stored record takes one of the open files. */
} Limits;

/* What this gdrd has to work with. */
typedef struct {
    uint64_t open_files;  /* The soft RLIMIT_NOFILE. */
    uint64_t store_slots; /* How many exports the restart store holds. 0 if there is none. */
    bool is_privileged;   /* The kernel does not limit this process's fds in flight. */
} Capacity;

Limits limits_default(void);
uint64_t limits_percent_of_ram(uint64_t percent);
Capacity capacity_measure(uint64_t store_slots);
/* Turns the configured limits into those in force, as described above. */
void limits_fit(Limits *limits, const Capacity *capacity);

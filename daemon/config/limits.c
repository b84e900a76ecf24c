#include "daemon/config/limits.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "proto/types/wire_limits.h"

#define TIB (UINT64_C(1) << 40)
#define KEYS(name)                                                                                 \
    { name, name "PerWorkload" }
/* The kernel gives its first user namespace this inode on every machine. */
#define INITIAL_USER_NAMESPACE_INODE 0xEFFFFFFDU
/* gdrd's own fds, a message that has been received but not yet charged, and some operators. */
#define OWN_FILES_MIN 128

const ResourceKind resource_kinds[RESOURCE_COUNT] = {
    [RESOURCE_CONNECTIONS] = {.keys = KEYS("Connections"),
                              .defaults = {4096, 1024},
                              .least_share = 2,
                              .noun = "connections",
                              .remedy = "Close unused clients",
                              .is_open_file = true},
    [RESOURCE_EXPORTS] = {.keys = KEYS("Exports"),
                          .defaults = {2000, 1000},
                          .least_share = 1,
                          .noun = "exports",
                          .remedy = "Withdraw exports that are no longer needed"},
    [RESOURCE_DESCRIPTORS] = {.keys = KEYS("Descriptors"),
                              .defaults = {262144, 65536},
                              .least_share = 2,
                              .noun = "descriptors held",
                              .remedy = "Withdraw exports, use larger chunks",
                              .is_open_file = true},
    [RESOURCE_DESCRIPTORS_IN_FLIGHT] = {.keys = KEYS("DescriptorsInFlight"),
                                        .defaults = {65536, 4096},
                                        .least_share = FDS_PER_MESSAGE,
                                        .noun = "descriptors in unread replies",
                                        .remedy = "Read gdrd's replies"},
    [RESOURCE_OPEN_FILES] = {.keys = KEYS("OpenFiles"),
                             .defaults = {WIRE_NUMBER_MAX, WIRE_NUMBER_MAX},
                             .least_share = 4,
                             .noun = "connections and descriptors",
                             .remedy = "Close unused clients, withdraw exports",
                             .is_fixed = true},
    [RESOURCE_PERSISTENT_BYTES] = {.keys = KEYS("PersistentBytes"),
                                   .defaults = {8 * TIB, 4 * TIB},
                                   .least_share = 2 * MIB,
                                   .noun = "persistent exports",
                                   .remedy = "Withdraw persistent exports",
                                   .is_bytes = true,
                                   .is_only_persistent = true},
    [RESOURCE_PERSISTENT_HOST_BYTES] = {.keys = KEYS("PersistentHostBytes"),
                                        .defaults = {50, 25},
                                        .least_share = 2 * MIB,
                                        .noun = "persistent host memory",
                                        .remedy = "Withdraw persistent exports",
                                        .is_bytes = true,
                                        .is_share_of_ram = true,
                                        .is_only_persistent = true},
    [RESOURCE_METADATA_BYTES] = {.keys = KEYS("MetadataBytes"),
                                 .defaults = {4096 * MIB, 1024 * MIB},
                                 .least_share = 256 * KIB,
                                 .noun = "metadata",
                                 .remedy = "Withdraw exports with large metadata",
                                 .is_bytes = true},
    [RESOURCE_WAITERS] = {.keys = KEYS("Waiters"),
                          .defaults = {4000, 1000},
                          .least_share = 1,
                          .noun = "waiting calls",
                          .remedy = "Wait for fewer things at once"},
    [RESOURCE_READERS] = {.keys = KEYS("Readers"),
                          .defaults = {2000, 1000},
                          .least_share = 1,
                          .noun = "reading processes",
                          .remedy = "Import from fewer processes"},
    [RESOURCE_HELD_BUFFERS] = {.keys = KEYS("HeldBuffers"),
                               .defaults = {131072, 32768},
                               .least_share = 16,
                               .noun = "buffers that readers hold",
                               .remedy = "Release buffers"},
    [RESOURCE_COPIES] = {.keys = KEYS("Copies"),
                         .defaults = {512, 64},
                         .least_share = 1,
                         .noun = "copies under way",
                         .remedy = "Let some copies finish"},
    [RESOURCE_RELAY_RANKS] = {.keys = KEYS("RelayRanks"),
                              .defaults = {1024, 32},
                              .least_share = 1,
                              .noun = "ranks of NCCL in the relay",
                              .remedy = "Run fewer ranks at once"},
    [RESOURCE_QUEUED_BYTES] = {.keys = KEYS("QueuedBytes"),
                               .defaults = {512 * MIB, 64 * MIB},
                               .least_share = 256 * KIB,
                               .noun = "unread replies and unfinished requests",
                               .remedy = "Read gdrd's replies",
                               .is_bytes = true},
    [RESOURCE_KEY_ATTEMPTS] = {.keys = KEYS("KeyAttempts"),
                               .defaults = {100000, 1000},
                               .least_share = 4,
                               .noun = "different keys a minute",
                               .remedy = "Wait a minute",
                               .is_rate = true},
    [RESOURCE_AUDIT_LINES] = {.keys = KEYS("AuditLines"),
                              .defaults = {6000, 600},
                              .least_share = 8,
                              .noun = "audit lines a minute",
                              .remedy = "Wait a minute",
                              .is_rate = true},
};

uint64_t limits_percent_of_ram(uint64_t percent) {
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * percent / 100 * (uint64_t)getpagesize();
}

Limits limits_default(void) {
    Limits limits = {.persistent_bytes_per_gpu = TIB};
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
        for (LimitScope scope = 0; scope < SCOPE_COUNT; scope++) {
            const ResourceKind *kind = &resource_kinds[resource];
            uint64_t amount = kind->defaults[scope];
            limits.most[resource][scope] =
                kind->is_share_of_ram ? limits_percent_of_ram(amount) : amount;
        }
    return limits;
}

/* This is the exception in the kernel's too_many_unix_fds(). */
static bool may_exceed_fds_in_flight(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    struct stat namespace;
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[0].effective & (CAP_TO_MASK(CAP_SYS_RESOURCE) | CAP_TO_MASK(CAP_SYS_ADMIN))) &&
           stat("/proc/self/ns/user", &namespace) == 0 &&
           namespace.st_ino == INITIAL_USER_NAMESPACE_INODE;
}

Capacity capacity_measure(uint64_t store_slots) {
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};
    (void)getrlimit(RLIMIT_NOFILE, &files);
    return (Capacity){.open_files = files.rlim_cur,
                      .store_slots = store_slots,
                      .is_privileged = may_exceed_fds_in_flight()};
}

/* Lowers the node's limit to `ceiling`, and the workload's in proportion but not below `needed`. */
static void lower_to_fit(uint64_t most[static SCOPE_COUNT], uint64_t ceiling, uint64_t needed) {
    if (most[SCOPE_NODE] <= ceiling)
        return;
    double share =
        (double)u64_min(most[SCOPE_WORKLOAD], most[SCOPE_NODE]) / (double)most[SCOPE_NODE];
    uint64_t allowed = u64_max((uint64_t)(share * (double)ceiling), u64_min(needed, ceiling));
    most[SCOPE_WORKLOAD] = u64_min(most[SCOPE_WORKLOAD], allowed);
    most[SCOPE_NODE] = ceiling;
}

static void fit_open_files(Limits *limits, const Capacity *capacity) {
    uint64_t files = u64_min(capacity->open_files, WIRE_NUMBER_MAX);
    uint64_t *in_flight = limits->most[RESOURCE_DESCRIPTORS_IN_FLIGHT];
    lower_to_fit(in_flight, files / 4, u64_max(u64_min(512, files / 8), FDS_PER_MESSAGE));

    uint64_t withheld = u64_max(files / 8, u64_min(OWN_FILES_MIN, files / 2));
    limits->records_are_counted = capacity->store_slots > 0 && !capacity->is_privileged;
    /* The sixteenth is for what is on its way to the store and to the workers. */
    if (limits->records_are_counted)
        withheld = u64_max(withheld, in_flight[SCOPE_NODE] + files / 16);
    uint64_t pool = files - withheld;
    uint64_t share = pool - pool / 4;
    limits->most[RESOURCE_OPEN_FILES][SCOPE_NODE] = pool;
    limits->most[RESOURCE_OPEN_FILES][SCOPE_WORKLOAD] = share;
    /* A workload that has all the connections that it may must still be able to publish. */
    lower_to_fit(limits->most[RESOURCE_CONNECTIONS], pool, u64_min(1024, share - share / 16));
    lower_to_fit(limits->most[RESOURCE_DESCRIPTORS], pool, u64_min(1100, pool / 2));
    /* An import works without its reader being known, so readers must leave the pool to others. */
    lower_to_fit(limits->most[RESOURCE_READERS], pool / 16, u64_min(64, pool / 32));
}

/* In 0.1.0, PersistentBytes was the only limit on host memory. An operator who had set it within
 * the machine's RAM has chosen how much tenants may keep, and a new default must not undo that. */
static void follow_persistent_bytes(Limits *limits) {
    uint64_t *host = limits->most[RESOURCE_PERSISTENT_HOST_BYTES];
    const bool *has_own_limit = limits->is_configured[RESOURCE_PERSISTENT_HOST_BYTES];
    for (LimitScope scope = 0; scope < SCOPE_COUNT; scope++) {
        uint64_t chosen = limits->most[RESOURCE_PERSISTENT_BYTES][scope];
        if (has_own_limit[scope] || !limits->is_configured[RESOURCE_PERSISTENT_BYTES][scope] ||
            chosen > limits_percent_of_ram(100))
            continue;
        host[scope] = u64_max(host[scope], chosen);
        if (!has_own_limit[SCOPE_NODE])
            host[SCOPE_NODE] = u64_max(host[SCOPE_NODE], chosen);
    }
}

void limits_fit(Limits *limits, const Capacity *capacity) {
    fit_open_files(limits, capacity);
    follow_persistent_bytes(limits);
    uint64_t slots = capacity->store_slots;
    uint64_t *exports = limits->most[RESOURCE_EXPORTS];
    limits->store_limits_exports = slots > 0 && slots < exports[SCOPE_NODE];
    if (limits->store_limits_exports)
        lower_to_fit(exports, slots, slots - slots / 4);
}

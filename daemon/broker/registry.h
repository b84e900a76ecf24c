/* The registry: the published exports by space and name, and the callers that wait for one.
 *
 * Every export comes and goes through here, so this is where the registry, the quotas and the
 * restart store (store/store.h) are kept in step. An export goes when it is withdrawn or replaced,
 * when its owner ends, or when it has had no reader and no import for its idle limit. Nothing that
 * a tenant does here takes time for the exports or the waiters of other spaces. */
#pragma once

#include "daemon/broker/export_index.h"
#include "daemon/broker/readers.h"

#define WAITER_BUCKETS 512
#define WATCHER_BUCKETS 128

/* Waiters are woken in the order in which they came. */
typedef TAILQ_HEAD(WaiterQueue, ExportWaiter) WaiterQueue;

/* The caller sets the first four members, and zeroes the rest. */
typedef struct ExportWaiter {
    const char *space;
    const char *name;
    uint64_t newer_than;
    /* Called once, after the waiter has left the list. It must not change the registry. */
    void (*arrived)(struct ExportWaiter *waiter, Export *export);
    WaiterQueue *queue; /* NULL unless it is waiting. */
    TAILQ_ENTRY(ExportWaiter) link;
} ExportWaiter;

/* Hears of each export that comes or goes under a prefix. The caller sets the first three members.
 */
typedef struct PrefixWatcher {
    const char *space;
    const char *prefix;
    void (*changed)(struct PrefixWatcher *watcher); /* It must not touch the registry. */
    LIST_ENTRY(PrefixWatcher) link;
} PrefixWatcher;

typedef struct Registry {
    struct event_base *loop;
    Quotas *quotas;
    Store *store;
    Owners owners;
    Readers readers;
    ExportIndex index;
    TAILQ_HEAD(, Export) exports;
    size_t count;
    LIST_HEAD(, GpuUse) gpu_uses;
    WaiterQueue waiters[WAITER_BUCKETS];                  /* By a hash of space and name. */
    LIST_HEAD(, PrefixWatcher) watchers[WATCHER_BUCKETS]; /* By a hash of the space. */
} Registry;

void registry_init(Registry *registry, struct event_base *loop, Quotas *quotas, Store *store);
/* Leaves the restart store as it is, for the next gdrd. */
void registry_release(Registry *registry);

/* Returns NULL if there is no such export. */
Export *registry_find(Registry *registry, const char *space, const char *name);
/* Lists the exports of every space, sorted by space and name. The caller frees the array. */
int registry_list_all(Registry *registry, Export ***ret, size_t *ret_count, Error *error);

/* Gives the export a generation and makes it visible. It replaces one of the same name, unless
 * `exclusive` is set. The registry takes the export only if this succeeds. */
int registry_publish(Registry *registry, Export *export, bool exclusive, Error *error);
/* Brings back the export or reader in the restart store's entry `name`, whatever the limits are
 * now. It borrows `bundle`. An entry that cannot be read is set aside, which is not a failure. */
int registry_restore(Registry *registry, const char *name, int bundle, Error *error);
/* Call this before serving, once every entry is restored and the generations have been started. */
int registry_finish_restoring(Registry *registry, Error *error);
/* Frees the export. Mappings of it stay valid, since they do not depend on gdrd. */
void registry_withdraw(Export *export);
/* Restarts the export's idle time, and records the importer. */
void registry_note_import(Export *export, const Actor *importer);

/* Returns when an export with an idle limit ends unless it is used, in Unix seconds. */
uint64_t registry_expiry(const Export *export);

ReadershipKey registry_readership_key(const Registry *registry, const char *space, const char *name,
                                      uint64_t generation);
/* Records that the export's memory goes to a process whose release gdrd will not hear of. The
 * export need not be published any more. */
void registry_note_unknown_reader(Registry *registry, Export *export);
/* Whether every process that may hold the generation is in its readership. */
bool registry_knows_readers(Registry *registry, const char *space, const char *name,
                            uint64_t generation);

void registry_add_waiter(Registry *registry, ExportWaiter *waiter);
/* Does nothing if `waiter` is not waiting. */
void export_waiter_cancel(ExportWaiter *waiter);
void registry_add_watcher(Registry *registry, PrefixWatcher *watcher);
/* Does nothing if `watcher` is zeroed. */
void prefix_watcher_cancel(PrefixWatcher *watcher);

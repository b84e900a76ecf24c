#include "daemon/broker/registry.h"

#include "common/clock.h"
#include "daemon/broker/record.h"

/* The memory of an export that has gone, held until systemd has dropped its own copies.
 *
 * Whoever closes the last descriptor of a large buffer spends a long time freeing it, and that must
 * not be PID 1. The memory stays charged to its publisher meanwhile, which bounds how much can pile
 * up while systemd is busy. */
typedef struct {
    NotifierWaiter waiter;
    Export *export;
} PendingRelease;

static void finish_release(NotifierWaiter *waiter) {
    PendingRelease *pending = CONTAINER_OF(waiter, PendingRelease, waiter);
    export_unref(pending->export);
    free(pending);
}

/* Takes an export out of the restart store, and lets go of it. */
static void discard(Store *store, Export *export) {
    Request request = {.id = export->request_id, .space = export->space, .name = export->name};
    ledger_add_receipt(store->ledger, &request, export->generation);
    export_retire(export);
    PendingRelease *pending = NULL;
    if (export->slot != NO_SLOT) {
        store_remove(store, export->slot);
        pending = malloc(sizeof *pending);
    }
    if (!pending) {
        export_unref(export);
        return;
    }
    *pending = (PendingRelease){.waiter.done = finish_release, .export = export};
    if (!store_await(store, &pending->waiter))
        finish_release(&pending->waiter);
}

/* The persistent exports of one GPU. */
typedef struct GpuUse {
    LIST_ENTRY(GpuUse) link;
    GpuUuid gpu;
    uint64_t bytes;
} GpuUse;

/* A node has few GPUs, and an entry is made only for one that a checker has confirmed. So entries
 * are kept for good. */
static int find_gpu_use(Registry *registry, Export *export, Error *error) {
    if (!export->is_on_gpu || !export->is_persistent)
        return 0;
    LIST_FOREACH (export->gpu_use, &registry->gpu_uses, link)
        if (gpu_uuid_equal(&export->gpu_use->gpu, &export->memory.gpu))
            return 0;
    export->gpu_use = malloc(sizeof(GpuUse));
    if (!export->gpu_use)
        return error_set_no_memory(error);
    *export->gpu_use = (GpuUse){.gpu = export->memory.gpu};
    LIST_INSERT_HEAD(&registry->gpu_uses, export->gpu_use, link);
    return 0;
}

/* This is FNV-1a. The salt keeps a tenant from choosing names that fall into another's bucket. */
static uint64_t hash_name(const Registry *registry, const char *space, const char *name) {
    uint64_t hash;
    memcpy(&hash, registry->store->ledger->salt.bytes, sizeof hash);
    const char *const parts[] = {space, name};
    FOR_EACH_ELEMENT (part, parts)
        for (const char *at = *part; *at; at++)
            hash = (hash ^ (uint8_t)*at) * UINT64_C(0x100000001b3);
    return hash ^ hash >> 32;
}

void registry_add_watcher(Registry *registry, PrefixWatcher *watcher) {
    size_t bucket = hash_name(registry, watcher->space, "") % WATCHER_BUCKETS;
    LIST_INSERT_HEAD(&registry->watchers[bucket], watcher, link);
}

void prefix_watcher_cancel(PrefixWatcher *watcher) {
    if (watcher->changed)
        LIST_REMOVE(watcher, link);
    watcher->changed = NULL;
}

static void tell_watchers(const Registry *registry, const Export *export) {
    size_t bucket = hash_name(registry, export->space, "") % WATCHER_BUCKETS;
    PrefixWatcher *watcher;
    LIST_FOREACH (watcher, &registry->watchers[bucket], link)
        if (string_equal(watcher->space, export->space) &&
            string_after(export->name, watcher->prefix))
            watcher->changed(watcher);
}

static ExportTotal *total_of(const Export *export) {
    Account *account = export->charge.account;
    return export->is_on_gpu ? &account->gpu_exports : &account->host_exports;
}

static void enlist(Registry *registry, Export *export) {
    uint64_t bytes = export->memory.chunks.total_size;
    export->registry = registry;
    TAILQ_INSERT_TAIL(&registry->exports, export, link);
    registry->count++;
    if (export->owner)
        LIST_INSERT_HEAD(owner_exports(export->owner), export, owner_link);
    if (export->gpu_use)
        export->gpu_use->bytes += bytes;
    total_of(export)->count++;
    total_of(export)->bytes += bytes;
}

static void unlist(Export *export) {
    uint64_t bytes = export->memory.chunks.total_size;
    TAILQ_REMOVE(&export->registry->exports, export, link);
    export->registry->count--;
    if (export->owner)
        LIST_REMOVE(export, owner_link);
    if (export->gpu_use)
        export->gpu_use->bytes -= bytes;
    total_of(export)->count--;
    total_of(export)->bytes -= bytes;
}

void registry_withdraw(Export *export) {
    export_index_remove(&export->registry->index, export);
    unlist(export);
    tell_watchers(export->registry, export);
    discard(export->registry->store, export);
}

static void expire(Export *export) {
    export_audit(export, "expire", &export->publisher.actor, &export->charge);
    registry_withdraw(export);
}

/* This goes by the export and not by its name, so that the end of an earlier publisher cannot
 * remove a replacement. */
static void on_owner_ended(Owner *owner) {
    for (Export *export = LIST_FIRST(owner_exports(owner)), *next; export; export = next) {
        next = LIST_NEXT(export, owner_link);
        expire(export);
    }
}

/* While the export has readers the timer is left to run out, and the last of them starts it again.
 */
static void on_idle(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Export *export = context;
    if (!readership_watcher_sees_holds(&export->idle_watcher))
        expire(export);
}

void registry_init(Registry *registry, struct event_base *loop, Quotas *quotas, Store *store) {
    *registry = (Registry){.loop = loop,
                           .quotas = quotas,
                           .store = store,
                           .owners = {.loop = loop, .ended = on_owner_ended},
                           .readers = {.loop = loop, .quotas = quotas, .store = store}};
    TAILQ_INIT(&registry->exports);
    FOR_EACH_ELEMENT (queue, registry->waiters)
        TAILQ_INIT(queue);
}

void registry_release(Registry *registry) {
    for (Export *export = TAILQ_FIRST(&registry->exports), *next; export; export = next) {
        next = TAILQ_NEXT(export, link);
        export_index_remove(&registry->index, export);
        unlist(export);
        export_unref(export);
    }
    readers_release(&registry->readers);
    for (GpuUse *use = LIST_FIRST(&registry->gpu_uses), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        free(use);
    }
}

Export *registry_find(Registry *registry, const char *space, const char *name) {
    return export_index_find(&registry->index, space, name);
}

static int compare_exports(const void *left, const void *right) {
    const Export *a = *(Export *const *)left;
    const Export *b = *(Export *const *)right;
    int order = strcmp(a->space, b->space);
    return order != 0 ? order : strcmp(a->name, b->name);
}

int registry_list_all(Registry *registry, Export ***ret, size_t *ret_count, Error *error) {
    Export **list = calloc(registry->count + 1, sizeof(Export *));
    if (!list)
        return error_set_no_memory(error);
    size_t count = 0;
    Export *export;
    TAILQ_FOREACH (export, &registry->exports, link)
        list[count++] = export;
    qsort(list, count, sizeof(Export *), compare_exports);
    *ret = list;
    *ret_count = count;
    return 0;
}

static void start_idle_timer(Export *export, uint64_t last_used_ms) {
    export->last_used_ms = last_used_ms;
    if (!export->idle_timer)
        return;
    uint64_t limit = export->idle_limit_ms;
    struct timeval left = timeval_from_ms(limit - u64_min(store_uptime_ms() - last_used_ms, limit));
    event_add(export->idle_timer, &left);
}

static void note_use(Export *export) {
    start_idle_timer(export, store_uptime_ms());
    store_note_use(export->registry->store, export->slot, export->last_used_ms);
}

static void on_last_reader_left(ReadershipWatcher *watcher) {
    note_use(CONTAINER_OF(watcher, Export, idle_watcher));
}

static int watch_readers(Registry *registry, Export *export, Error *error) {
    export->idle_watcher.emptied = on_last_reader_left;
    if (export->idle_limit_ms > 0 &&
        readerships_watch(&registry->readers.readerships, export_readership_key(export),
                          &export->idle_watcher) < 0)
        return error_set_no_memory(error);
    return 0;
}

void registry_note_import(Export *export, const Actor *importer) {
    note_use(export);
    export_note_importer(export, importer);
}

uint64_t registry_expiry(const Export *export) {
    uint64_t booted_at_us = clock_microseconds(CLOCK_REALTIME) - clock_microseconds(CLOCK_BOOTTIME);
    return (booted_at_us + (export->last_used_ms + export->idle_limit_ms) * 1000) / 1000000;
}

ReadershipKey registry_readership_key(const Registry *registry, const char *space, const char *name,
                                      uint64_t generation) {
    return (ReadershipKey){.name_digest = ledger_digest_name(registry->store->ledger, space, name),
                           .generation = generation};
}

static Gap gap_at(const Registry *registry, const char *space, const char *name,
                  uint64_t generation) {
    const Ledger *ledger = registry->store->ledger;
    return (Gap){.space_digest = ledger_digest_name(ledger, space, ""),
                 .name_digest = ledger_digest_name(ledger, space, name),
                 .generation = generation};
}

void registry_note_unknown_reader(Registry *registry, Export *export) {
    if (export->has_unknown_readers)
        return;
    export->has_unknown_readers = true;
    reader_ledger_add_gap(registry->store->reader_ledger,
                          gap_at(registry, export->space, export->name, export->generation));
}

/* A published export knows for itself, and so is not touched when the ledger widens a gap. */
bool registry_knows_readers(Registry *registry, const char *space, const char *name,
                            uint64_t generation) {
    const Export *export = registry_find(registry, space, name);
    if (export && export->generation == generation)
        return !export->has_unknown_readers;
    return !reader_ledger_has_gap(registry->store->reader_ledger,
                                  gap_at(registry, space, name, generation));
}

void registry_add_waiter(Registry *registry, ExportWaiter *waiter) {
    size_t bucket = hash_name(registry, waiter->space, waiter->name) % WAITER_BUCKETS;
    waiter->queue = &registry->waiters[bucket];
    TAILQ_INSERT_TAIL(waiter->queue, waiter, link);
}

void export_waiter_cancel(ExportWaiter *waiter) {
    if (waiter->queue)
        TAILQ_REMOVE(waiter->queue, waiter, link);
    waiter->queue = NULL;
}

static void wake_waiters(Registry *registry, Export *export) {
    size_t bucket = hash_name(registry, export->space, export->name) % WAITER_BUCKETS;
    for (ExportWaiter *waiter = TAILQ_FIRST(&registry->waiters[bucket]), *next; waiter;
         waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (export->generation > waiter->newer_than && string_equal(waiter->name, export->name) &&
            string_equal(waiter->space, export->space)) {
            export_waiter_cancel(waiter);
            waiter->arrived(waiter, export);
        }
    }
}

static uint64_t cost_of(const Export *export, Resource resource) {
    /* Its descriptors reach the pool of open files by themselves, which leaves only its record. */
    if (resource == RESOURCE_OPEN_FILES)
        return export->charge.account->quotas->limits.records_are_counted;
    return export_cost(export, resource);
}

/* Charges the export's full cost or nothing, whatever the limits say. It accepts NULL. */
static void force_charge(Export *export, bool is_due) {
    for (Resource resource = 0; export && resource < RESOURCE_COUNT; resource++)
        charge_force(&export->charge, resource, is_due ? cost_of(export, resource) : 0);
}

/* Makes the allocations that an export needs before it can be charged and inserted. */
static int prepare(Registry *registry, Export *export, Error *error) {
    int r = charge_open(&export->charge, registry->quotas, &export->publisher.actor, error);
    if (r < 0)
        return r;
    export->charge.is_persistent = export->is_persistent;
    export->name_digest = ledger_digest_name(registry->store->ledger, export->space, export->name);
    if (export->idle_limit_ms > 0) {
        export->idle_timer = evtimer_new(registry->loop, on_idle, export);
        if (!export->idle_timer)
            return error_set_no_memory(error);
    }
    return find_gpu_use(registry, export, error);
}

static int check_gpu_limit(Quotas *quotas, const Export *export, const Export *previous,
                           Error *error) {
    if (!export->gpu_use)
        return 0;
    uint64_t bytes = export->gpu_use->bytes + export->memory.chunks.total_size;
    if (previous && previous->gpu_use == export->gpu_use)
        bytes -= previous->memory.chunks.total_size;
    uint64_t limit = quotas->limits.persistent_bytes_per_gpu;
    if (bytes <= limit)
        return 0;
    return quotas_refuse(quotas, gpu_uuid_format(&export->memory.gpu).text,
                         RESOURCE_PERSISTENT_BYTES, GPU_LIMIT_KEY, limit, error);
}

/* This counts as if the previous export had gone. And a workload that replaces an export of its own
 * keeps what that had, so it can go on doing so even when the node has filled up meanwhile. */
static int charge_publisher(Quotas *quotas, Export *export, Export *previous, Error *error) {
    bool inherits = previous && previous->charge.account == export->charge.account &&
                    previous->is_persistent == export->is_persistent;
    force_charge(previous, false);
    for (Resource resource = 0; inherits && resource < RESOURCE_COUNT; resource++)
        charge_force(&export->charge, resource,
                     u64_min(cost_of(export, resource), cost_of(previous, resource)));
    int r = 0;
    for (Resource resource = 0; r == 0 && resource < RESOURCE_COUNT; resource++)
        r = charge_set(&export->charge, resource, cost_of(export, resource), error);
    force_charge(previous, true);
    if (r < 0)
        return r;
    return check_gpu_limit(quotas, export, previous, error);
}

/* The export is in the index already, in the place of `previous` unless that is NULL. */
static void finish_insertion(Registry *registry, Export *export, Export *previous) {
    if (previous) {
        unlist(previous);
        discard(registry->store, previous);
    }
    enlist(registry, export);
    start_idle_timer(export, store_last_use(registry->store, export->slot));
}

static int add_to_store(Store *store, Export *export, Error *error) {
    if (store->capacity == 0)
        return 0;
    size_t slot = NO_SLOT;
    int r = store_find_free_slot(store, &slot, error);
    if (r < 0)
        return r;
    r = notifier_reserve(store->notifier, error);
    if (r < 0)
        return r;
    int bundle = record_pack(export);
    if (bundle < 0)
        return error_set_errno(error, bundle, "store the export for a restart");
    store_add(store, slot, bundle);
    export->slot = slot;
    return 0;
}

int registry_publish(Registry *registry, Export *export, bool exclusive, Error *error) {
    Export *previous = registry_find(registry, export->space, export->name);
    if (previous && exclusive)
        return error_set(error, ERROR_NAME_TAKEN,
                         "Choose another name, withdraw that export, or allow replacing it.",
                         "an export named '%s' exists already", export->name);
    export->generation = generations_next(&registry->store->generations);

    int r = prepare(registry, export, error);
    if (r < 0)
        return r;
    r = watch_readers(registry, export, error);
    if (r < 0)
        return r;
    r = charge_publisher(registry->quotas, export, previous, error);
    if (r < 0)
        return r;
    if (export_index_put(&registry->index, export) < 0)
        return error_set_no_memory(error);
    /* Store the new entry before the old one is removed, so that a crash leaves at least one. */
    r = add_to_store(registry->store, export, error);
    if (r < 0) {
        if (previous)
            (void)export_index_put(&registry->index, previous);
        else
            export_index_remove(&registry->index, export);
        return r;
    }
    finish_insertion(registry, export, previous);
    wake_waiters(registry, export);
    tell_watchers(registry, export);
    return 0;
}

/* Returns NULL if the entry has been set aside. */
static Export *read_entry(Registry *registry, const char *name, int bundle) {
    size_t slot = store_adopt_entry(registry->store, name);
    if (slot == NO_SLOT) {
        store_set_aside(registry->store, name, "it is from a newer gdrd");
        return NULL;
    }
    Export *export = NULL;
    Error error;
    if (record_unpack(bundle, &registry->owners, &export, &error) < 0) {
        store_set_aside(registry->store, name, error.message);
        return NULL;
    }
    export->slot = slot;
    generations_note(&registry->store->generations, export->generation);
    return export;
}

int registry_restore(Registry *registry, const char *name, int bundle, Error *error) {
    if (store_is_reader_entry(name)) {
        readers_restore(&registry->readers, name, bundle);
        return 0;
    }
    AUTO_EXPORT *export = read_entry(registry, name, bundle);
    if (!export)
        return 0;
    /* A crash in the middle of a replacement leaves two entries with one name. The newer wins. */
    Export *other = registry_find(registry, export->space, export->name);
    if (other && other->generation >= export->generation) {
        discard(registry->store, MOVE(export));
        return 0;
    }
    int r = prepare(registry, export, error);
    if (r < 0)
        return r;
    force_charge(export, true);
    owner_force_charge(export->owner, &export->charge);
    if (export_index_put(&registry->index, export) < 0)
        return error_set_no_memory(error);
    Export *restored = MOVE(export);
    finish_insertion(registry, restored, other);
    if (restored->has_lost_owner)
        expire(restored);
    return 0;
}

int registry_finish_restoring(Registry *registry, Error *error) {
    readers_finish_restoring(&registry->readers);
    Export *export;
    TAILQ_FOREACH (export, &registry->exports, link) {
        export->has_unknown_readers = reader_ledger_has_gap(
            registry->store->reader_ledger,
            gap_at(registry, export->space, export->name, export->generation));
        int r = watch_readers(registry, export, error);
        if (r < 0)
            return r;
    }
    return 0;
}

#include "daemon/broker/registry.h"

#include <search.h>

#include "common/clock.h"

static int compare_exports(const void *left, const void *right) {
    const Export *a = left;
    const Export *b = right;
    int order = strcmp(a->space, b->space);
    return order != 0 ? order : strcmp(a->name, b->name);
}

static int compare_export_pointers(const void *left, const void *right) {
    return compare_exports(*(Export *const *)left, *(Export *const *)right);
}

static void forget(Export *export) {
    TAILQ_REMOVE(&export->registry->exports, export, link);
    export->registry->count--;
    export_free(export);
}

void registry_withdraw(Export *export) {
    tdelete(export, &export->registry->by_name, compare_exports);
    forget(export);
}

/* Goes by the export and not its name, so an old publisher's end cannot remove a replacement. */
static void on_owner_ended(void *context, const Owner *owner) {
    Registry *registry = context;
    for (Export *export = TAILQ_FIRST(&registry->exports), *next; export; export = next) {
        next = TAILQ_NEXT(export, link);
        if (export->owner == owner)
            registry_withdraw(export);
    }
}

static void on_idle(evutil_socket_t fd, short what, void *export) {
    (void)fd, (void)what;
    registry_withdraw(export);
}

void registry_init(Registry *registry, struct event_base *loop) {
    *registry = (Registry){.loop = loop,
                           .owners = {.loop = loop, .ended = on_owner_ended, .context = registry}};
    TAILQ_INIT(&registry->exports);
}

void registry_release(Registry *registry) {
    for (Export *export = TAILQ_FIRST(&registry->exports), *next; export; export = next) {
        next = TAILQ_NEXT(export, link);
        registry_withdraw(export);
    }
}

Export *registry_find(Registry *registry, const char *space, const char *name) {
    Export wanted = {.space = (char *)space, .name = (char *)name};
    Export **slot = tfind(&wanted, &registry->by_name, compare_exports);
    return slot ? *slot : NULL;
}

static void restart_idle_time(Export *export) {
    struct timeval limit = timeval_from_ms(export->idle_limit_ms);
    if (export->idle_timer)
        event_add(export->idle_timer, &limit);
}

void registry_note_import(Export *export, const Identity *importer) {
    restart_idle_time(export);
    visitors_note(&export->importers, importer);
}

static void wake_waiters(Registry *registry, Export *export) {
    for (Waiter *waiter = LIST_FIRST(&registry->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, link);
        if (export->generation > waiter->newer_than && string_equal(waiter->name, export->name) &&
            string_equal(waiter->space, export->space)) {
            registry_remove_waiter(waiter);
            waiter->arrived(waiter, export);
        }
    }
}

int registry_publish(Registry *registry, Export *export, bool exclusive, Error *error) {
    Export *previous = registry_find(registry, export->space, export->name);
    if (previous && exclusive)
        return error_set(error, ERROR_NAME_TAKEN,
                         "Choose another name, withdraw that export, or allow replacing it.",
                         "an export named '%s' exists already", export->name);
    if (!previous && registry->count == EXPORTS_MAX)
        return error_set(error, ERROR_LIMIT_REACHED,
                         "Withdraw exports that are no longer needed ('gdrctl ls --all').",
                         "gdrd holds its limit of %d exports", EXPORTS_MAX);
    if (export->idle_limit_ms > 0 &&
        !(export->idle_timer = evtimer_new(registry->loop, on_idle, export)))
        return error_set_no_memory(error);
    Export **slot = tsearch(export, &registry->by_name, compare_exports);
    if (!slot)
        return error_set_no_memory(error);
    *slot = export;
    if (previous)
        forget(previous);

    /* From the clock rather than a counter, so that a restart reuses no generation and the gaps
     * tell a tenant nothing of other spaces. */
    uint64_t now = clock_microseconds(CLOCK_REALTIME);
    registry->last_generation =
        now > registry->last_generation ? now : registry->last_generation + 1;
    export->generation = registry->last_generation;
    export->registry = registry;
    TAILQ_INSERT_TAIL(&registry->exports, export, link);
    registry->count++;
    restart_idle_time(export);
    wake_waiters(registry, export);
    return 0;
}

int registry_list(Registry *registry, const char *space, Export ***ret, size_t *ret_count,
                  Error *error) {
    Export **list = calloc(registry->count + 1, sizeof(Export *));
    if (!list)
        return error_set_no_memory(error);
    size_t count = 0;
    Export *export;
    TAILQ_FOREACH (export, &registry->exports, link)
        if (!space || string_equal(export->space, space))
            list[count++] = export;
    qsort(list, count, sizeof(Export *), compare_export_pointers);
    *ret = list;
    *ret_count = count;
    return 0;
}

void registry_add_waiter(Registry *registry, Waiter *waiter) {
    LIST_INSERT_HEAD(&registry->waiters, waiter, link);
}

void registry_remove_waiter(Waiter *waiter) {
    LIST_REMOVE(waiter, link);
}

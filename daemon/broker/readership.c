#include "daemon/broker/readership.h"

#include <search.h>

/* It exists only while it has a hold or a watcher. */
struct Readership {
    ReadershipKey key;
    Readerships *readerships;
    LIST_HEAD(, Hold) holds;
    LIST_HEAD(, ReadershipWatcher) watchers;
};

static int compare_keys(const void *left, const void *right) {
    const ReadershipKey *a = left;
    const ReadershipKey *b = right;
    if (a->generation != b->generation)
        return a->generation < b->generation ? -1 : 1;
    return (a->name_digest > b->name_digest) - (a->name_digest < b->name_digest);
}

static Readership *find(const Readerships *readerships, ReadershipKey key) {
    Readership **node = tfind(&key, &readerships->by_key, compare_keys);
    return node ? *node : NULL;
}

static Readership *find_or_add(Readerships *readerships, ReadershipKey key) {
    Readership *known = find(readerships, key);
    if (known)
        return known;
    AUTO_FREE Readership *added = malloc(sizeof *added);
    if (!added)
        return NULL;
    *added = (Readership){.key = key, .readerships = readerships};
    return tsearch(added, &readerships->by_key, compare_keys) ? MOVE(added) : NULL;
}

static void free_if_unused(Readership *readership) {
    if (!LIST_EMPTY(&readership->holds) || !LIST_EMPTY(&readership->watchers))
        return;
    tdelete(readership, &readership->readerships->by_key, compare_keys);
    free(readership);
}

bool hold_is_current(const Hold *hold) {
    return hold->readership && atomic_load(&hold->slot->ticket) == hold->ticket;
}

void hold_forget(Hold *hold) {
    if (!hold->readership)
        return;
    LIST_REMOVE(hold, link);
    free_if_unused(MOVE(hold->readership));
}

/* The note is erased last. After a crash before that, the next gdrd tells the watchers again. */
void hold_end(Hold *hold) {
    Readership *readership = MOVE(hold->readership);
    if (!readership)
        return;
    LIST_REMOVE(hold, link);
    ReadershipWatcher *watcher;
    if (LIST_EMPTY(&readership->holds))
        LIST_FOREACH (watcher, &readership->watchers, link)
            watcher->emptied(watcher);
    free_if_unused(readership);
    atomic_store(&hold->slot->noted_ticket, 0);
    atomic_store(&hold->slot->is_awaited, false);
}

static void await_release(Hold *hold) {
    Holder *holder = hold->holder;
    holder->nudges_due = u64_min(holder->nudges_due + 1, READER_SLOTS);
    atomic_store(&hold->slot->is_awaited, true);
    if (!hold_is_current(hold))
        hold_end(hold);
}

int hold_begin(Hold *hold, Readerships *readerships, ReadershipKey key, uint64_t ticket) {
    if (hold->readership && compare_keys(&hold->readership->key, &key) != 0)
        hold_end(hold);
    if (!hold->readership) {
        hold->readership = find_or_add(readerships, key);
        if (!hold->readership)
            return -ENOMEM;
        LIST_INSERT_HEAD(&hold->readership->holds, hold, link);
    }
    hold->ticket = ticket;
    hold->slot->generation = key.generation;
    hold->slot->name_digest = key.name_digest;
    atomic_store(&hold->slot->noted_ticket, ticket);
    if (LIST_EMPTY(&hold->readership->watchers))
        atomic_store(&hold->slot->is_awaited, false);
    else
        await_release(hold);
    return 0;
}

Census readerships_take_census(Readerships *readerships, ReadershipKey key) {
    Census census = {0};
    const Readership *readership = find(readerships, key);
    if (!readership)
        return census;
    uint64_t number = ++readerships->census_count;
    const Hold *hold;
    LIST_FOREACH (hold, &readership->holds, link) {
        if (hold->holder->last_census == number || !hold_is_current(hold))
            continue;
        hold->holder->last_census = number;
        if (census.count < HOLDERS_NAMED)
            census.named[census.count] = hold->holder;
        census.count++;
    }
    return census;
}

int readerships_watch(Readerships *readerships, ReadershipKey key, ReadershipWatcher *watcher) {
    Readership *readership = watcher->readership = find_or_add(readerships, key);
    if (!readership)
        return -ENOMEM;
    bool is_first = LIST_EMPTY(&readership->watchers);
    LIST_INSERT_HEAD(&readership->watchers, watcher, link);
    for (Hold *hold = LIST_FIRST(&readership->holds), *next; is_first && hold; hold = next) {
        next = LIST_NEXT(hold, link);
        await_release(hold);
    }
    return 0;
}

bool readership_watcher_sees_holds(const ReadershipWatcher *watcher) {
    return watcher->readership && !LIST_EMPTY(&watcher->readership->holds);
}

void readership_watcher_cancel(ReadershipWatcher *watcher) {
    if (!watcher->readership)
        return;
    LIST_REMOVE(watcher, link);
    free_if_unused(MOVE(watcher->readership));
}

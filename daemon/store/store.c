#include "daemon/store/store.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/number.h"
#include "common/program/log.h"

#define EXPORT_PREFIX "e"
#define READER_PREFIX "r"

typedef struct {
    char text[24];
} SlotName;

static SlotName slot_name(const char *prefix, size_t slot) {
    SlotName name;
    snprintf(name.text, sizeof name.text, "%s%zu", prefix, slot);
    return name;
}

static int open_ledger(Store *store, int ledger_fd, Error *error) {
    Notifier *notifier = store->notifier;
    if (ledger_fd >= 0) {
        if (ledger_map(ledger_fd, &store->ledger) == 0) {
            /* After an upgrade from 0.1.0, only the receipts tell of exports that have gone. */
            generations_note(&store->generations, ledger_highest_generation(store->ledger));
            store->continues_reader_ledger = store->ledger->has_config == KEPT_BY_GDRD_WITH_READERS;
            return 0;
        }
        log_line(LOG_LEVEL_WARNING, "the stored ledger is damaged, so keys no longer lead to the "
                                    "exports of before; free them with 'gdrctl rm --all'");
        notifier_remove_entry(notifier, LEDGER_NAME);
    }
    AUTO_CLOSE int fd = ledger_make(&store->ledger);
    if (fd < 0)
        return error_set_errno(error, fd, "make gdrd's ledger");
    if (store->capacity > 0)
        notifier_add_entry(notifier, LEDGER_NAME, fd_move(&fd));
    return 0;
}

static int open_reader_ledger(Store *store, int stored_fd, Error *error) {
    if (stored_fd >= 0 && reader_ledger_map(stored_fd, &store->reader_ledger) == 0) {
        store->entry_count++;
        store->reader_entry_count++;
        return 0;
    }
    if (stored_fd >= 0)
        notifier_remove_entry(store->notifier, READER_LEDGER_NAME);
    store->continues_reader_ledger = false;
    int fd = reader_ledger_make(&store->reader_ledger);
    if (fd < 0)
        return error_set_errno(error, fd, "make the readers' ledger");
    store->new_reader_ledger = fd;
    return 0;
}

int store_open(Store *store, Notifier *notifier, size_t capacity, int ledger_fd,
               int reader_ledger_fd, Error *error) {
    store->notifier = notifier;
    store->capacity = capacity;
    store->is_in_use = capacity > 0 || ledger_fd >= 0;
    store->entry_count = 1; /* The ledger is an entry too. */
    store->new_reader_ledger = -1;
    int r = open_ledger(store, ledger_fd, error);
    if (r < 0)
        return r;
    return open_reader_ledger(store, reader_ledger_fd, error);
}

void store_release(Store *store) {
    if (store->reader_ledger)
        fd_close(&store->new_reader_ledger);
    reader_ledger_unmap(MOVE(store->reader_ledger));
    ledger_unmap(MOVE(store->ledger));
    arena_release(&store->arena);
}

bool store_is_working(const Store *store) {
    return store->capacity > 0 && store->notifier->failure == 0;
}

/* Returns NO_SLOT for any name that store_add() would not have written, such as "e01". */
static size_t number_from_name(const char *name, const char *prefix, size_t count) {
    const char *digits = string_after(name, prefix);
    uint64_t slot;
    if (!digits || (digits[0] == '0' && digits[1] != '\0') || number_parse(digits, 10, &slot) < 0)
        return NO_SLOT;
    return slot < count ? slot : NO_SLOT;
}

static size_t slot_from_name(const char *name) {
    return number_from_name(name, EXPORT_PREFIX, STORE_SLOTS_MAX);
}

static size_t reader_entry_from_name(const char *name) {
    return number_from_name(name, READER_PREFIX, STORED_READERS_MAX);
}

size_t store_adopt_entry(Store *store, const char *name) {
    size_t slot = slot_from_name(name);
    store->entry_count++;
    if (slot != NO_SLOT)
        store->slot_is_taken[slot] = true;
    return slot;
}

void store_set_aside(Store *store, const char *name, const char *reason) {
    log_line(LOG_LEVEL_WARNING,
             "the stored entry '%s' is set aside: %s. It is kept, with any memory that it "
             "holds, for a gdrd that can read it; 'gdrctl rm --all' frees it",
             name, reason);
    const char *copy = arena_string(&store->arena, name);
    *ARENA_APPEND(&store->arena, store->set_aside.items, store->set_aside.count) = copy;
}

void store_drop_set_aside(Store *store) {
    FOR_EACH (name, store->set_aside.items, store->set_aside.count) {
        if (store_is_reader_entry(*name)) {
            store_remove_reader(store, reader_entry_from_name(*name));
            continue;
        }
        size_t slot = slot_from_name(*name);
        if (slot != NO_SLOT)
            store->slot_is_taken[slot] = false;
        notifier_remove_entry(store->notifier, *name);
        store->entry_count--;
    }
    store->set_aside = (StringSet){0};
}

int store_find_free_slot(const Store *store, size_t *ret, Error *error) {
    const bool *unused = memchr(store->slot_is_taken, false, sizeof store->slot_is_taken);
    if (!unused || store->entry_count >= store->capacity)
        return error_set(error, ERROR_LIMIT_REACHED,
                         "Withdraw exports, or ask the operator to raise FileDescriptorStoreMax= "
                         "and GDRD_STORE_ENTRIES in gdrd.service, or the limit on open files of "
                         "'gdrd --keep'.",
                         "the restart store has its limit of %zu entries, so the export would not "
                         "survive a restart",
                         store->entry_count);
    *ret = (size_t)(unused - store->slot_is_taken);
    return 0;
}

void store_add(Store *store, size_t slot, int bundle) {
    assert(slot < STORE_SLOTS_MAX && !store->slot_is_taken[slot]);
    store->slot_is_taken[slot] = true;
    store->entry_count++;
    store_note_use(store, slot, store_uptime_ms());
    notifier_add_entry(store->notifier, slot_name(EXPORT_PREFIX, slot).text, bundle);
}

void store_remove(Store *store, size_t slot) {
    assert(slot < STORE_SLOTS_MAX);
    notifier_remove_entry(store->notifier, slot_name(EXPORT_PREFIX, slot).text);
    store->slot_is_taken[slot] = false;
    store->entry_count--;
}

bool store_await(Store *store, NotifierWaiter *waiter) {
    return store->is_in_use && notifier_await(store->notifier, waiter);
}

static bool has_room_for_readers(const Store *store, uint64_t export_limit) {
    /* Beside the exports there are the ledger, and a replacement until its predecessor has gone. */
    return store->entry_count < store->capacity &&
           store->reader_entry_count + u64_min(export_limit, STORE_SLOTS_MAX) + 2 < store->capacity;
}

void store_keep_reader_ledger(Store *store, uint64_t export_limit) {
    AUTO_CLOSE int fd = fd_move(&store->new_reader_ledger);
    if (fd < 0 || !has_room_for_readers(store, export_limit))
        return;
    store->entry_count++;
    store->reader_entry_count++;
    notifier_add_entry(store->notifier, READER_LEDGER_NAME, fd_move(&fd));
}

bool store_is_reader_entry(const char *name) {
    return reader_entry_from_name(name) != NO_SLOT;
}

static void count_reader_entry(Store *store, size_t entry) {
    assert(entry < STORED_READERS_MAX);
    store->reader_entry_is_taken[entry] = true;
    store->entry_count++;
    store->reader_entry_count++;
}

size_t store_adopt_reader_entry(Store *store, const char *name) {
    size_t entry = reader_entry_from_name(name);
    count_reader_entry(store, entry);
    return entry;
}

size_t store_find_reader_entry(const Store *store, uint64_t export_limit) {
    const bool *taken = store->reader_entry_is_taken;
    const bool *unused = memchr(taken, false, sizeof store->reader_entry_is_taken);
    return unused && has_room_for_readers(store, export_limit) ? (size_t)(unused - taken) : NO_SLOT;
}

void store_add_reader(Store *store, size_t entry, int bundle) {
    count_reader_entry(store, entry);
    notifier_add_entry(store->notifier, slot_name(READER_PREFIX, entry).text, bundle);
}

void store_remove_reader(Store *store, size_t entry) {
    assert(entry < STORED_READERS_MAX);
    notifier_remove_entry(store->notifier, slot_name(READER_PREFIX, entry).text);
    store->reader_entry_is_taken[entry] = false;
    store->entry_count--;
    store->reader_entry_count--;
}

uint64_t store_uptime_ms(void) {
    return clock_microseconds(CLOCK_BOOTTIME) / 1000;
}

void store_note_use(Store *store, size_t slot, uint64_t uptime_ms) {
    if (slot != NO_SLOT)
        store->ledger->last_used_ms[slot] = uptime_ms;
}

uint64_t store_last_use(const Store *store, size_t slot) {
    uint64_t now = store_uptime_ms();
    uint64_t used = slot == NO_SLOT ? 0 : store->ledger->last_used_ms[slot];
    return used == 0 || used > now ? now : used;
}

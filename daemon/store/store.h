/* The restart store: how exports survive a crash, an upgrade or a restart of gdrd.
 *
 * An export is a set of file descriptors, which cannot be written to disk. So gdrd gives copies to
 * systemd, which keeps a "file descriptor store" for each service and passes its entries to the
 * service's next process (main/activation.c). The store outlasts gdrd, but neither a reboot nor an
 * explicit `systemctl stop`. Elsewhere `gdrd --keep` plays systemd's part (keeper/keeper.h), and
 * this folder cannot tell the two apart. With neither there is no store, and exports end with gdrd.
 *
 * gdrd stores four kinds of entry:
 *
 *   ledger1      Shared memory for small things that change often (ledger.h).
 *   e0, e1, ...  One for each export: a bundle (fd_bundle.h) of the export's descriptors and of a
 *                record that describes it (broker/record.h). The number is the entry's slot.
 *   readers1     Shared memory that tells where readers are not known (reader_ledger.h).
 *   r0, r1, ...  One for each process that imports (broker/readers.h).
 *
 * The last two kinds get only the room that the limit on exports leaves.
 *
 * An entry is never changed, only added and removed. Three rules make a crash safe at any moment:
 *
 *   1. gdrd answers a publish or a withdrawal only once systemd has acted on it (store_await). So
 *      whatever a client has been told is still true after a restart.
 *   2. A replacement is added before the entry that it replaces is removed. A crash in between
 *      leaves both, and the next gdrd keeps the higher generation (broker/registry.c).
 *   3. A client that lost its answer sends the same request again. The record and the ledger
 *      remember request ids, so the repeat gets the first answer and does nothing twice.
 *
 * systemd drops an entry that exceeds FileDescriptorStoreMax= and does not tell the service. gdrd
 * therefore counts the entries itself, and refuses a publish that would not be stored.
 *
 * An entry that this gdrd cannot read, because it is damaged or a newer version wrote it, is set
 * aside. It stays in the store untouched, so going back to the newer version loses nothing. */
#pragma once

#include "common/program/string_set.h"
#include "daemon/store/generations.h"
#include "daemon/store/ledger.h"
#include "daemon/store/notifier.h"
#include "daemon/store/reader_ledger.h"

/* The slot of an export that is not in the store. */
#define NO_SLOT SIZE_MAX

typedef struct {
    Notifier *notifier;
    size_t capacity; /* In entries. It is 0 if there is no store, or its size is unknown. */
    bool is_in_use;  /* Entries can be added, or were passed in and can still be removed. */
    size_t entry_count;
    Ledger *ledger; /* This exists even if there is no store. */
    Generations generations;
    bool slot_is_taken[STORE_SLOTS_MAX];
    ReaderLedger *reader_ledger;  /* This too exists even if there is no store. */
    int new_reader_ledger;        /* Its memfd until that has been stored. Otherwise -1. */
    bool continues_reader_ledger; /* The gdrd just before this one kept it up to date. */
    size_t reader_entry_count;    /* Including the readers' ledger. */
    bool reader_entry_is_taken[STORED_READERS_MAX];
    Arena arena;
    StringSet set_aside; /* The names of the entries that this gdrd cannot read. */
} Store;

/* `store` starts zeroed. The two ledgers are borrowed, and each is -1 if it was not stored. */
int store_open(Store *store, Notifier *notifier, size_t capacity, int ledger_fd,
               int reader_ledger_fd, Error *error);
/* Leaves the entries with systemd, for the next gdrd. */
void store_release(Store *store);
/* Whether exports can be expected to survive a restart. */
bool store_is_working(const Store *store);

/* Counts an entry that an earlier gdrd stored. Returns its slot, or NO_SLOT for an unknown name. */
size_t store_adopt_entry(Store *store, const char *name);
/* Logs that an adopted entry cannot be read, and leaves it in the store. */
void store_set_aside(Store *store, const char *name, const char *reason);
/* Removes the entries that were set aside, which frees any memory that they hold. */
void store_drop_set_aside(Store *store);

/* Finds a slot for store_add(), or fails if the store is full. */
int store_find_free_slot(const Store *store, size_t *ret, Error *error);
/* Takes `bundle`. */
void store_add(Store *store, size_t slot, int bundle);
void store_remove(Store *store, size_t slot);
/* Arranges for `waiter` to be called once systemd has acted on every addition and removal so far.
 * Returns false, and calls nothing, if there is nothing to wait for. */
bool store_await(Store *store, NotifierWaiter *waiter);

/* Stores the readers' ledger, unless it is there already or `export_limit` leaves no room. */
void store_keep_reader_ledger(Store *store, uint64_t export_limit);
/* These do for a reader's entry what the functions above do for an export's. */
bool store_is_reader_entry(const char *name);
size_t store_adopt_reader_entry(Store *store, const char *name);
/* Returns NO_SLOT if `export_limit` leaves no room. */
size_t store_find_reader_entry(const Store *store, uint64_t export_limit);
void store_add_reader(Store *store, size_t entry, int bundle);
void store_remove_reader(Store *store, size_t entry);

/* Unlike the time of day, this clock cannot be set, and it is the same in the next process. */
uint64_t store_uptime_ms(void);
/* These two let an export's idle time run on through a restart. Both accept NO_SLOT, whose last use
 * is now. */
void store_note_use(Store *store, size_t slot, uint64_t uptime_ms);
uint64_t store_last_use(const Store *store, size_t slot);

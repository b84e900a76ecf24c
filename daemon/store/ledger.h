/* The ledger: state that must outlast a crash, but changes too often to send to systemd each time.
 *
 * It is a memfd that goes into the restart store once and stays mapped, so a plain write to memory
 * is enough to keep something. The layout of the struct is a stored format. A different layout
 * needs a different LEDGER_NAME. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/tenant/space.h"

#define LEDGER_NAME "ledger1"
/* systemd passes the names of all entries in one environment variable. If they took more than the
 * kernel's 128 KiB, gdrd could not be started and the store would be emptied. */
#define STORE_SLOTS_MAX 12000
#define RECEIPTS_KEPT 1024

/* Every gdrd keeps its configuration as it starts. 0.1.0, which knows no readers, then writes 1. */
#define KEPT_BY_GDRD_WITH_READERS 2

/* A Publish or Withdraw call, by what a repeat of it has in common with the first attempt. */
typedef struct {
    uint64_t id; /* The client's `request_id`, or 0 if it sent none. */
    const char *space;
    const char *name;
} Request;

/* Proof that a request has been carried out, kept after its export has gone. Without it, a
 * repeated Publish would bring the export back, and a repeated Withdraw could remove a newer one.
 */
typedef struct {
    uint64_t request_digest;
    uint64_t generation;
} Receipt;

typedef struct {
    SpaceSalt salt; /* With a new salt, keys would no longer lead to their stored exports. */
    uint64_t receipt_count;
    Receipt receipts[RECEIPTS_KEPT];        /* A ring, in which the oldest is overwritten. */
    uint64_t last_used_ms[STORE_SLOTS_MAX]; /* For each slot, by CLOCK_BOOTTIME. */
    uint64_t has_config;               /* 0, or which kind of gdrd kept the configuration last. */
    char config[CONFIG_BYTES_MAX + 1]; /* The last configuration that had no mistake. */
} Ledger;

/* Makes and maps a new ledger. Returns its descriptor, or a negative errno. */
int ledger_make(Ledger **ret);
/* Maps a stored ledger. It borrows `fd`. */
int ledger_map(int fd, Ledger **ret);
void ledger_unmap(Ledger *ledger);

/* Does nothing for a request without an id. */
void ledger_add_receipt(Ledger *ledger, const Request *request, uint64_t generation);
/* Returns the generation that the request published or withdrew, or 0 if it has no receipt. */
uint64_t ledger_find_receipt(const Ledger *ledger, const Request *request);
/* Returns the highest generation in any receipt, or 0. */
uint64_t ledger_highest_generation(const Ledger *ledger);
void ledger_keep_config(Ledger *ledger, const char *text);
/* Stands for a name in a space, or with "" for the space. It is never 0, and no tenant can tell
 * what it will be. Stored formats hold it, so it must stay the same function. */
uint64_t ledger_digest_name(const Ledger *ledger, const char *space, const char *name);

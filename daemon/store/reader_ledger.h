/* The readers' ledger says where gdrd's knowledge of readers has gaps, so that a gap is never taken
 * for "no readers". Like the other ledger, it is a memfd in the restart store that stays mapped.
 * Its layout is a stored format, and a different layout needs a different READER_LEDGER_NAME.
 *
 * A gap comes from an import whose end gdrd will not hear of, such as one by the library of 0.1.0.
 * Nothing ever closes it, so the gaps have to be kept in bounded room. They are therefore merged,
 * which can only widen them:
 *
 *   - A name has one gap, which reaches up to the highest generation that was imported so.
 *   - When a space has too many gaps, its oldest one is widened to all the names in that space.
 *   - When the ledger is full, the oldest of all is widened to every space.
 *
 * A restart in which a reader's entry is lost leaves a gap of the last kind, up to the present. */
#pragma once

#include "common/base.h"

#define READER_LEDGER_NAME "readers1"
/* The names of this many entries fit beside those of STORE_SLOTS_MAX exports. */
#define STORED_READERS_MAX 4096
#define GAPS_KEPT 4096
#define GAPS_PER_SPACE 32
#define EVERY_NAME 0

/* The readers of the generations up to `generation` are not all known. */
typedef struct {
    uint64_t space_digest;
    uint64_t name_digest; /* or EVERY_NAME */
    uint64_t generation;
} Gap;

typedef struct {
    uint64_t known_after;    /* The generations up to this one are a gap in every space. */
    uint64_t unstored_count; /* The readers that have imported, and have no entry in the store. */
    uint64_t gap_count;
    Gap gaps[GAPS_KEPT];
    /* For each entry of the store, the id of the reader that the next gdrd must find there, or 0.
     */
    uint64_t reader_ids[STORED_READERS_MAX];
} ReaderLedger;

/* Makes and maps a new ledger. Returns its descriptor, or a negative errno. */
int reader_ledger_make(ReaderLedger **ret);
/* Maps a stored ledger. It borrows `fd`. */
int reader_ledger_map(int fd, ReaderLedger **ret);
void reader_ledger_unmap(ReaderLedger *ledger);

void reader_ledger_add_gap(ReaderLedger *ledger, Gap gap);
/* Whether a gap covers the generation, the name and the space of `place`. */
bool reader_ledger_has_gap(const ReaderLedger *ledger, Gap place);

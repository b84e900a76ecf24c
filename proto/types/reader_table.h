/* The table in shared memory through which a process tells gdrd which buffers it still holds.
 *
 * Each imported buffer has a slot. The library writes a ticket into a free slot, and names that
 * ticket in its Import. gdrd notes beside it what it is about to hand over, and then replies. The
 * process holds that generation for as long as the ticket stays in the slot. To release the buffer,
 * the library erases the ticket, which needs no answer and works while gdrd is down.
 *
 * No ticket is used twice. So if the library gives up an Import, and gdrd carries it out
 * afterwards, gdrd's note matches nothing.
 *
 * gdrd needs to hear of a release only if something waits for it, and says so in `is_awaited`. gdrd
 * sets that and then reads the ticket, while the library erases the ticket and then reads that.
 * Both use sequentially consistent accesses, so at least one of them sees what the other did.
 *
 * The layout is part of the protocol, and a stored format too. */
#pragma once

#include <stdatomic.h>

#include "common/base.h"

#define READER_SLOTS 1024

typedef struct {
    /* The library writes this. It is 0 if the slot is free, and otherwise the slot's index plus a
     * positive multiple of READER_SLOTS. */
    _Atomic(uint64_t) ticket;
    /* gdrd writes the rest. It reads its note back only after a restart. */
    _Atomic(uint64_t) is_awaited;
    _Atomic(uint64_t) noted_ticket;
    uint64_t generation;
    uint64_t name_digest;
} ReaderSlot;

typedef struct {
    uint64_t noted_count; /* gdrd has written no slot from this one on. */
    ReaderSlot slots[READER_SLOTS];
} ReaderTable;

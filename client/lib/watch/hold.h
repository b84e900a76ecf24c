/* A hold is what makes this process a reader of one generation in gdrd's eyes.
 *
 * It is a slot in a table that the process shares with gdrd (proto/types/reader_table.h). gdrd
 * hands out a table when it is first needed, and all clients of that gdrd then use it until it is
 * full. A table lasts as long as a client or a hold refers to it, so buffers can outlive their
 * client.
 *
 * gdrd takes the process for gone when the table is unmapped, and looks for that when the socket
 * that came with it is closed. A child of fork() therefore gets neither, and holds nothing that it
 * has inherited. The tables belong to the process, so they have a lock. It is never held while
 * anything is waited for, and fork() takes it, so that a child finds it free. */
#pragma once

#include "client/core/connection.h"

typedef struct HoldTable HoldTable;

/* A zeroed Hold holds nothing. */
typedef struct {
    HoldTable *table;
    uint64_t ticket;
} Hold;

/* Ends the hold without waiting for gdrd, and leaves a zeroed one. Unmap the memory first. */
void hold_release(Hold *hold);

/* Hands a hold to a new owner and leaves a zeroed one behind. */
static inline Hold hold_move(Hold *hold) {
    Hold moved = *hold;
    *hold = (Hold){0};
    return moved;
}

/* Takes a free slot in a table of the gdrd at `socket_path`. Returns false if there is none. The
 * table is also left in `kept`, a client's reference to the one that it used last. */
bool hold_take(Hold *hold, const char *socket_path, HoldTable **kept);
/* Does the same after adding the table in a reply of AddReader. */
int hold_take_in_new_table(Hold *hold, const char *socket_path, HoldTable **kept, Message *reply,
                           Error *error);
/* The id by which gdrd knows the hold's table. */
uint64_t hold_reader_id(const Hold *hold);
/* Releases a hold whose table gdrd does not know, and gives out no more slots in that table. */
void hold_abandon_table(Hold *hold);
/* Drops a client's reference. It accepts NULL. */
void hold_table_unref(HoldTable *table);

/* The relay's connection to gdrd, which hands it ranks and is told which of them are still there.
 *
 * The relay needs gdrd for nothing else, and carries on when the connection ends. It listens on a
 * socket that only gdrd's user can reach, where the next gdrd finds it. That one takes the place of
 * any earlier one. Every report has the whole state, so a new gdrd needs no other, and a gdrd that
 * does not read for a while misses nothing. */
#pragma once

#include "daemon/relay/rank.h"
#include "daemon/tenant/space.h"

/* The caller sets `relay`, and zeroes the rest. */
typedef struct {
    Relay *relay;
    SpaceSalt salt;
    uint64_t last_id;
    const char *path; /* NULL unless it is listening */
    struct event *listener;
    Stream stream;
    struct event *readable; /* NULL while no gdrd is connected */
    struct event *writable;
    bool owes_report;
} GdrdConnection;

/* Takes `socket`, which leads to the gdrd that started the relay. `path` may be empty. */
int gdrd_connection_open(GdrdConnection *connection, int socket, const char *path, Error *error);
void gdrd_connection_close(GdrdConnection *connection);
void gdrd_connection_report(GdrdConnection *connection);

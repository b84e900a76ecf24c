/* One connection to gdrd, which carries one call at a time and is used by one thread at a time.
 *
 * Varlink's replies carry no identifier, so each must be read before the next request is sent. A
 * call that ends without its reply, after a timeout or a signal for example, therefore marks the
 * connection as broken, and its owner must free it. An error that gdrd sends is a reply like any
 * other and leaves the connection usable. Nothing here reconnects. */
#pragma once

#include "client/core/deadline.h"
#include "client/core/file_identity.h"
#include "proto/varlink/stream.h"

typedef struct {
    Stream stream;
    FileIdentity identity; /* of the socket */
    pid_t pid;             /* of the process that connected */
    bool is_broken;
    bool knows_no_readers; /* The gdrd at its other end is too old for AddReader. */
    unsigned spin_us;      /* how long to busy-wait for a reply before sleeping */
} Connection;

/* These are the values of `wait_ms` that are not a time. */
#define WAIT_NOT 0
#define WAIT_WITHOUT_END UINT64_MAX

/* Takes over `socket`, and closes it on failure. */
int connection_new(int socket, Connection **ret, Error *error);
/* Ends the connection for gdrd too, unless it is inherited. */
void connection_free(Connection *connection);
/* Whether the connection was made before a fork(), and so belongs to another process. */
bool connection_is_inherited(const Connection *connection);
/* Whether the application has left the socket open; see file_identity.h. */
bool connection_has_its_socket(const Connection *connection);
/* Makes calls busy-wait for up to `microseconds` before they sleep, unless $GDRD_SPIN is 0. */
void connection_set_spin(Connection *connection, unsigned microseconds);
/* Whether the user lets this process busy-wait, which GDRD_SPIN=0 forbids. */
bool spin_is_allowed(void);

/* Sends a finished request with `fds`, which are borrowed and may be NULL. It returns the reply, or
 * fails with the error that gdrd sent. `wait_ms` is how long the request asks gdrd to wait, and is
 * added to the default time for a reply. A signal interrupts only a call that waits. */
int connection_call(Connection *connection, const Writer *request, const FdList *fds,
                    uint64_t wait_ms, Deadline *deadline, Message *ret, Error *error);
/* Sends a one-way request. If the socket does not take all of it at once, the connection breaks. */
void connection_notify(Connection *connection, const Writer *request);

const json_object *reply_parameters(const Message *reply);
/* Fails with "gdrd's reply lacks <lacking>". */
int error_set_odd_reply(Error *error, const char *lacking);

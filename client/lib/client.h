/* The client: the path of gdrd's socket, a key, and at most one idle connection.
 *
 * Threads. A call takes the idle connection with an atomic exchange, or makes a new one if another
 * thread has it. Afterwards it puts its connection back, or closes it if the place has been filled.
 * So there is no lock, and a long wait in one thread holds up no other.
 *
 * fork(). Without a lock, nothing can be left locked in a child. But a child must not use its
 * parent's connection: their replies would mix, and gdrd would credit the child's exports to the
 * parent, since it identifies a caller by the process that connected. A connection records its
 * process, and a child drops an inherited one and makes its own.
 *
 * Operations. A public call can take many round trips. It makes them through one Operation, which
 * has the call's deadline and the connection that the call is using.
 *
 * Retries. Exports survive a restart of gdrd, so a request that loses its connection waits briefly
 * for gdrd to return and is then sent again. Publish and Withdraw carry a request id, by which gdrd
 * recognises one that it has already carried out.
 *
 * Sequences. Some requests depend on earlier ones on the same connection, as Publish does on the
 * chunks that Stage has handed over. They go through operation_exchange(), which keeps the
 * connection and retries nothing, because the earlier requests are lost with the connection. Its
 * user asks operation_should_retry() and starts again from the first request.
 *
 * gdrd holds a reply back while too many earlier ones are unread. An operation therefore reads each
 * reply, or closes its connection, before it waits for anything else. */
#pragma once

#include <stdatomic.h>

#include "client/core/connection.h"
#include "client/core/key.h"
#include "client/lib/errors.h"
#include "client/lib/options.h"
#include "client/lib/watch/hold.h"

/* Without a limit, a request that crashes gdrd would go on crashing it for ever. */
#define RETRIES_MAX 32

struct gdrclient {
    Text socket_path;
    Text key;             /* empty for the workload's own space */
    uint64_t deadline_ms; /* for each call whose options have none; or 0 */
    pid_t pid;            /* of the process that opened it */
    _Atomic(Connection *) idle;
    HoldTable *hold_table; /* Only watch/hold.c touches it. */
};

typedef struct {
    gdrclient *client;
    Deadline deadline;
    Connection *connection; /* held between the requests of a sequence; otherwise NULL */
    unsigned spin_us;       /* for each reply, as connection_set_spin() takes it */
} Operation;

#define AUTO_OPERATION AUTO(operation_release_connection) Operation

/* Whether this process may use a connection that was kept from an earlier call. */
bool client_can_use(const gdrclient *client, const Connection *connection);
/* Ends and sends a one-way request. It is dropped if there is no idle connection. */
void client_notify(gdrclient *client, Writer *request);

/* Starts the deadline of `options`, which may be NULL, or else that of the client. */
Operation operation_begin(gdrclient *client, const gdrclient_options *options);
/* Begins a request of io.gdrd.broker in the client's space. `request` must be an AUTO_REQUEST. */
void operation_begin_request(const Operation *operation, Writer *request, const char *method);
/* Ends and sends `request`, with retries, and gives the reply. */
int operation_call(Operation *operation, Writer *request, Message *ret, Error *error);

/* Gets a connection ahead of operation_exchange(), which otherwise does so itself. */
int operation_connect(Operation *operation, Error *error);
/* Ends `request` and sends it once, as connection_call() does, and keeps the connection. */
int operation_exchange(Operation *operation, Writer *request, const FdList *fds, uint64_t wait_ms,
                       Message *ret, Error *error);
/* Ends a sequence, by giving its connection back to the client. */
void operation_release_connection(Operation *operation);
/* Ends a sequence that gave `*result`, and says whether to repeat it. If it lost its connection,
 * this waits for gdrd to return, and can replace the result and `error` with what ended that wait.
 * `tries` starts at 0 and counts the repeats. */
bool operation_should_retry(Operation *operation, int *result, unsigned *tries, Error *error);

/* If `result` means that no reply came, this adds `doubt` to the message, such as "the copy may
 * still write". It returns `result`. */
int error_add_doubt(int result, const char *doubt, Error *error);

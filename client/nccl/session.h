/* A session is this process's place in gdrd's relay, for one GPU.
 *
 * It begins with NCCL's first connection on that GPU and ends with the last, so a process that
 * needs no net never starts a relay. gdrd is asked once, for the socket to the relay. Everything
 * else goes over that socket, which is why a job does not notice a restart of gdrd. The socket's
 * end is also how each side learns of the other's death.
 *
 * NCCL sets up connections on several threads. They hold the one lock here for everything except
 * session_is_lost() and session_bear_silence(), which sending and receiving need. */
#pragma once

#include <sys/queue.h>

#include "client/core/connection.h"
#include "client/core/devices.h"
#include "client/nccl/silence.h"
#include "proto/types/relay_queue.h"

typedef struct Memory Memory;

typedef struct Session {
    LIST_ENTRY(Session) entry;
    size_t reference_count;
    const Cuda *cuda;
    CudaDevice device;
    Connection *connection;
    uint8_t relay_id[RELAY_ID_BYTES];
    RelayQueue *queues;
    int doorbell;
    LIST_HEAD(, Memory) memories;
    Text logged_routes;
    Patience patience;
    bool has_warned_of_host_memory;
} Session;

void sessions_lock(void);
void sessions_unlock(void);

/* Gives a reference to the session for the GPU of the calling thread's context. A sender gives
 * its listener's `token`, and others NULL. If the sender reaches the relay but cannot use it, the
 * listener is told. */
int session_get(const uint8_t *token, Session **ret, Error *error);
/* Accepts NULL. */
void session_unref(Session *session);

/* Begins a Request of formats/relay.varlink. */
void session_begin_request(Writer *request, const char *kind);
/* Finishes the request and sends it, with `fds`. These and `ret` may be NULL. */
int session_call(Session *session, Writer *request, const FdList *fds, Message *ret, Error *error);
/* Whether the relay has ended. This takes a system call. */
bool session_is_lost(const Session *session);
/* Extends the silence. If that fails, the session is lost, so that NCCL's clean-up does not wait
 * for the relay too. */
int session_bear_silence(Session *session, Silence *silence, Error *error);
int error_set_relay_lost(Error *error);

/* Exports an allocation as a descriptor that is closed on exec. */
int session_export(const Session *session, CudaHandle handle, int *ret_fd, Error *error);
/* Makes and maps host memory in the form that the relay takes. The caller closes `*ret_fd` even
 * after a failure. */
int make_shared_memory(const char *name, size_t size, int *ret_fd, void **ret, Error *error);

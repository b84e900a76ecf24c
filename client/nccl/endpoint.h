/* An endpoint is this rank's end of one of NCCL's connections, which carry messages one way.
 *
 * The receiver listens, which fills a handle. NCCL takes that to the sender, which connects with
 * it. Ranks do not otherwise agree on a net, so the handle is also how a sender learns that its
 * peer lacks the plugin, is on another node, or could not reach the relay.
 *
 * Posting and testing only touch the endpoint's queue in shared memory. They take no lock and call
 * neither CUDA nor a socket: a CUDA call here can wait for the rank's own kernel, which is waiting
 * for the message. Only a request that has been pending for a while looks whether the relay lives.
 */
#pragma once

#include "client/nccl/memory.h"
#include "client/nccl/nccl_abi.h"

typedef struct Endpoint Endpoint;

typedef struct {
    Endpoint *endpoint;
    bool is_pending;
    uint64_t number;
    void *data;
    const char *shadow; /* where a message for host memory arrives; otherwise NULL */
} Request;

struct Endpoint {
    Session *session;
    RelayQueue *queue; /* NULL if listening failed */
    bool is_sender;
    bool has_logged_failure;
    uint64_t posted_count;
    Request requests[RELAY_QUEUE_DEPTH];
    uint64_t check_relay_at_ms; /* 0 unless the last test found its request pending */
    uint64_t pulse;             /* the relay's, at the last check */
    Silence silence;            /* since that has changed, or a request has been done */
    uint64_t warn_at_ms;        /* while it waits to be connected to */
    Error failure;              /* of listening */
};

/* The caller holds the sessions' lock for these three. Listening succeeds even without a relay, so
 * that the handle reaches the sender and both ranks fail, instead of one waiting for the other. */
int endpoint_listen(char handle[static NCCL_HANDLE_BYTES], Endpoint **ret, Error *error);
int endpoint_connect(const char handle[static NCCL_HANDLE_BYTES], Endpoint **ret, Error *error);
/* Accepts NULL. */
void endpoint_close(Endpoint *endpoint);

/* Returns 1 once the sender has connected, and 0 until then. */
int endpoint_accept(Endpoint *endpoint, Error *error);
/* Sends or receives. It returns NULL if the queue is full. */
Request *endpoint_post(Endpoint *endpoint, void *data, size_t size, const Memory *memory);
/* Returns 1 once the request is done, which also frees it, and 0 until then. */
int request_test(Request *request, size_t *ret_size, Error *error);

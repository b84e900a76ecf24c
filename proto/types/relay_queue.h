/* The queues in shared memory by which NCCL's ranks reach the relay.
 *
 * Each rank shares one array of queues with the relay, and with nobody else. A queue is one end of
 * a link, which carries messages one way between two ranks. To send or receive a message, a rank
 * writes a post, which names a range of memory that it has registered, and raises `posted`. The
 * relay pairs the n-th posts of the two ends, copies the bytes, and raises `completed` at both.
 *
 * A rank can write anything here at any time. So the relay reads a post once, checks its own copy,
 * and never reads back what it has written. */
#pragma once

#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "common/base.h"

/* A change to this file or to formats/relay.varlink that an older side would misread needs a new
 * number. The plugin in an image and the relay on its host can be of different releases. */
#define RELAY_PROTOCOL_VERSION 1

/* These are for each rank. */
#define RELAY_QUEUES_MAX 1024
#define RELAY_REGIONS_MAX 1024
#define RELAY_HOST_BYTES_MAX GIB

/* NCCL has at most eight steps under way on a connection. */
#define RELAY_QUEUE_DEPTH 8
#define RELAY_PULSE_MS 500
#define RELAY_ID_BYTES 8
#define RELAY_TOKEN_BYTES 16
#define CACHE_LINE_BYTES 64

typedef struct {
    uint64_t region;
    uint64_t offset;
    uint64_t size; /* of the message, or of the room for it */
} RelayPost;

/* A queue never leaves a state that comes after QUEUE_LINKED. */
typedef enum {
    QUEUE_LISTENING,
    QUEUE_LINKED,
    QUEUE_PEER_CLOSED,
    QUEUE_PEER_ENDED,
    QUEUE_PEER_IN_OTHER_SPACE,
    QUEUE_PEER_CANNOT_LINK,
    QUEUE_BAD_POST,
    QUEUE_MESSAGE_TOO_LONG,
} QueueState;

typedef struct {
    /* The rank writes these. The n-th post is at n % RELAY_QUEUE_DEPTH. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t posted;
    volatile RelayPost posts[RELAY_QUEUE_DEPTH];

    /* The relay writes these. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t completed;
    _Atomic uint32_t state;
    /* The relay sets this before it sleeps. A sender that finds it set after posting clears it, and
     * writes to its doorbell, which is an eventfd. */
    _Atomic uint32_t wants_doorbell;
    volatile uint64_t sizes[RELAY_QUEUE_DEPTH]; /* of the completed messages */
    /* This changes every RELAY_PULSE_MS while the relay is at work. It lets a waiting rank tell a
     * late peer from a frozen relay. */
    _Atomic uint64_t pulse;
} RelayQueue;

#define RELAY_QUEUES_BYTES (RELAY_QUEUES_MAX * sizeof(RelayQueue))

/* Both ends of a link report this. */
#define RELAY_SPACE_PROBLEM "the peer is in another space of gdrd's"
#define RELAY_SPACE_REMEDY "Give all ranks the same key in GDRD_KEY ('gdrctl keygen')."

/* A rank, gdrd and gdrctl all report this. */
#define RELAY_SILENCE_PROBLEM                                                                      \
    "gdrd's relay has not answered for %" PRIu64 " s, so it may be stopped or stuck in the driver"
#define RELAY_SILENCE_REMEDY                                                                       \
    "If that lasts, have the operator kill gdrd-relay on the host, and start its jobs again."

/* Words the `path` of a route for people. */
static inline const char *relay_path_phrase(const char *path) {
    if (string_equal(path, "host"))
        return "through host memory";
    return string_equal(path, "peer") ? "by peer copies" : "by copies within the GPU";
}

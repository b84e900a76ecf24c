/* A link pairs the posts of a sending and a receiving queue, and cuts each message into pieces.
 *
 * This is the only code that reads what ranks write into shared memory, so it trusts none of it.
 * A piece always lies within a region that its own rank has registered. A link that meets a bad
 * post stops for good, and tells both ends. This file makes no system call and no CUDA call. */
#pragma once

#include "proto/types/relay_queue.h"

/* A piece takes some tens of microseconds, which is how long a link keeps the others waiting. */
#define STAGED_PIECE_BYTES MIB
#define DIRECT_PIECE_BYTES (8 * MIB)

/* Memory of a rank, as the relay has mapped it. */
typedef struct {
    uint64_t address;
    uint64_t size; /* 0 if this region is not in use */
    bool is_host;
} Region;

typedef struct {
    RelayQueue *queue;
    const Region *regions; /* RELAY_REGIONS_MAX of them */
    RelayPost post;        /* a private copy, while a message is under way */
} LinkEnd;

/* The caller sets the ends' queues and regions and `is_direct`, and zeroes the rest. */
typedef struct {
    LinkEnd sender;
    LinkEnd receiver;
    bool is_direct; /* Bytes go from GPU to GPU without being staged in host memory. */

    uint64_t taken_count; /* the messages whose last piece has been taken */
    uint64_t taken_bytes; /* of the next message */
    uint64_t completed_count;
    bool has_stopped;
} Link;

typedef struct {
    Link *link;
    uint64_t from;
    uint64_t to;
    uint64_t size; /* 0 for an empty message, whose addresses mean nothing */
    bool is_from_host;
    bool is_to_host;
    bool is_staged;
    bool is_last;
    uint64_t message_size;
} Piece;

/* Whether the sender has posted a message that has not been taken yet. */
bool link_has_send(const Link *link);
/* Whether the receiver has posted room for it too. */
bool link_is_ready(const Link *link);
/* Returns false if the link is not ready, or has just stopped. */
bool link_take_piece(Link *link, Piece *ret);
/* Call this for each piece in order, once its bytes have arrived. */
void piece_complete(const Piece *piece);

/* The ranks that the relay serves, and the links between them.
 *
 * A rank is one process's use of one GPU. gdrd vouches for its space and its payer, and it lasts as
 * long as its socket. To link two ranks, one listens and gets a random token, which NCCL carries to
 * the other. That one presents the token, and must be in the same space. When a rank closes its end
 * or goes away, the pieces under way finish first. Then the other end's queue says what happened,
 * and then the memory is unmapped. */
#pragma once

#include <event2/event.h>

#include "daemon/relay/regions.h"

typedef struct Rank Rank;

typedef struct {
    struct event_base *loop;
    Gpus gpus;
    const Error *start_failure; /* why CUDA did not start, or NULL */
    uint8_t id[RELAY_ID_BYTES];
    LIST_HEAD(, Rank) ranks;
    struct event *changed; /* Activated when a rank has come or gone, or a route has been chosen. */
} Relay;

/* What the relay knows of one of a rank's queues. */
typedef struct End {
    bool is_in_use;
    bool is_listening;
    uint8_t token[RELAY_TOKEN_BYTES];
    Rank *rank;
    Lane *lane; /* This and `other` are set while it is linked. */
    struct End *other;
} End;

struct Rank {
    LIST_ENTRY(Rank) entry;
    Relay *relay;
    uint64_t id;
    json_object *admission; /* from gdrd */
    json_object *payer;     /* one object for all the ranks that take turns together */
    Stream stream;
    struct event *readable;

    Gpu *gpu; /* NULL until the rank has proved that it can use it */
    RelayQueue *queues;
    int doorbell;
    Regions regions;
    End ends[RELAY_QUEUES_MAX];
};

/* Takes `socket`. The caller sets `readable`. */
Rank *rank_new(Relay *relay, json_object *admission, int socket);
void rank_free(Rank *rank);

/* `proof` is an allocation of `size` bytes on the rank's GPU. Without it, any workload could make
 * the relay take memory on the GPUs of others. Both descriptors are borrowed. */
int rank_start(Rank *rank, int proof, uint64_t size, int queues, Error *error);
int rank_listen(Rank *rank, End **ret, Error *error);
/* Appends a description of the route to `route_text`. */
int rank_connect(Rank *rank, const uint8_t token[static RELAY_TOKEN_BYTES], End **ret,
                 Text *route_text, Error *error);
/* Ends the wait of the listener with this token, if there is one. */
void relay_decline(const Relay *relay, const uint8_t token[static RELAY_TOKEN_BYTES]);
/* Changes the pulse in each queue that is in use. */
void rank_show_pulse(Rank *rank, uint64_t pulse);
/* Ignores a queue that is not in use. */
void rank_close_queue(Rank *rank, uint64_t number);

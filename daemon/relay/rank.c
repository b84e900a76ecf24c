#include "daemon/relay/rank.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "daemon/loop/closer.h"
#include "daemon/relay/host_memory.h"
#include "proto/formats/relay.h"

#define REQUEST_BYTES_MAX_OF_RANK KIB

static void note_change(const Relay *relay) {
    event_active(relay->changed, EV_TIMEOUT, 0);
}

static json_object *find_payer(const Relay *relay, json_object *payer) {
    const Rank *rank;
    LIST_FOREACH (rank, &relay->ranks, entry)
        if (json_object_equal(rank->payer, payer))
            return rank->payer;
    return payer;
}

Rank *rank_new(Relay *relay, json_object *admission, int socket) {
    Rank *rank = calloc(1, sizeof *rank);
    if (!rank) {
        close(socket);
        return NULL;
    }
    rank->relay = relay;
    rank->id = field_uint_or(admission, FIELD_ID, 0);
    rank->admission = json_object_get(admission);
    rank->payer = json_object_get(find_payer(relay, field(admission, FIELD_PAYER)));
    rank->doorbell = -1;
    stream_init(&rank->stream, socket, REQUEST_BYTES_MAX_OF_RANK, closer_dispose);
    LIST_INSERT_HEAD(&relay->ranks, rank, entry);
    return rank;
}

static RelayQueue *queue_of(const End *end) {
    return &end->rank->queues[end - end->rank->ends];
}

/* `state` is what the other end is told, unless the link has stopped for a reason of its own. */
static void close_end(End *end, QueueState state) {
    AUTO_FREE Lane *lane = end->lane;
    if (lane) {
        engines_pause();
        lane_remove(lane);
        engines_resume();
        engines_drain();
        if (!lane->link.has_stopped)
            atomic_store(&queue_of(end->other)->state, state);
        end->other->lane = NULL;
        end->other->other = NULL;
    }
    *end = (End){0};
}

void rank_close_queue(Rank *rank, uint64_t number) {
    if (number < RELAY_QUEUES_MAX)
        close_end(&rank->ends[number], QUEUE_PEER_CLOSED);
}

void rank_show_pulse(Rank *rank, uint64_t pulse) {
    FOR_EACH_ELEMENT (end, rank->ends)
        if (end->is_in_use)
            atomic_store(&queue_of(end)->pulse, pulse);
}

static void stop(Rank *rank) {
    FOR_EACH_ELEMENT (end, rank->ends)
        close_end(end, QUEUE_PEER_ENDED);
    regions_release(&rank->regions);
    if (rank->queues)
        munmap(MOVE(rank->queues), RELAY_QUEUES_BYTES);
    if (rank->gpu) {
        engine_forget_doorbell(rank->gpu->engine, rank->doorbell);
        gpus_remove_rank(&rank->relay->gpus, MOVE(rank->gpu));
    }
    fd_close(&rank->doorbell);
}

void rank_free(Rank *rank) {
    stop(rank);
    if (rank->readable)
        event_free(rank->readable);
    stream_close(&rank->stream);
    json_object_put(rank->admission);
    json_object_put(rank->payer);
    LIST_REMOVE(rank, entry);
    note_change(rank->relay);
    free(rank);
}

static int open_queues(Rank *rank, int fd, Error *error) {
    void *queues = NULL;
    int r = host_memory_map(fd, RELAY_QUEUES_BYTES, &queues, error);
    if (r < 0)
        return r;
    rank->queues = queues;
    rank->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (rank->doorbell < 0)
        return error_set_errno(error, errno, "make a rank's doorbell");
    return engine_watch_doorbell(rank->gpu->engine, rank->doorbell, error);
}

int rank_start(Rank *rank, int proof, uint64_t size, int queues, Error *error) {
    Gpu *gpu = NULL;
    int r = gpus_find(&rank->relay->gpus, field_string(rank->admission, FIELD_GPU), &gpu, error);
    if (r < 0)
        return r;
    rank->regions.gpu = gpu;
    uint64_t region = 0;
    r = regions_add(&rank->regions, proof, size, false, &region, error);
    if (r < 0)
        return r;
    regions_remove(&rank->regions, region);
    r = gpu_add_rank(gpu, error);
    if (r < 0)
        return r;
    rank->gpu = gpu;
    r = open_queues(rank, queues, error);
    if (r < 0)
        stop(rank);
    return r;
}

static int open_end(Rank *rank, End **ret, Error *error) {
    FOR_EACH_ELEMENT (end, rank->ends)
        if (!end->is_in_use) {
            *end = (End){.is_in_use = true, .rank = rank};
            memset(queue_of(end), 0, sizeof(RelayQueue));
            *ret = end;
            return 0;
        }
    return error_set(error, ERROR_LIMIT_REACHED, "Use fewer communicators or channels.",
                     "a rank can have at most %d connections through the relay", RELAY_QUEUES_MAX);
}

int rank_listen(Rank *rank, End **ret, Error *error) {
    uint8_t token[RELAY_TOKEN_BYTES];
    if (getrandom(token, sizeof token, 0) < 0)
        return error_set_errno(error, errno, "make a token");
    int r = open_end(rank, ret, error);
    if (r < 0)
        return r;
    (*ret)->is_listening = true;
    memcpy((*ret)->token, token, sizeof token);
    return 0;
}

static End *find_listener(const Relay *relay, const uint8_t *token) {
    Rank *rank;
    LIST_FOREACH (rank, &relay->ranks, entry)
        FOR_EACH_ELEMENT (end, rank->ends)
            if (end->is_listening && memcmp(end->token, token, RELAY_TOKEN_BYTES) == 0)
                return end;
    return NULL;
}

void relay_decline(const Relay *relay, const uint8_t token[static RELAY_TOKEN_BYTES]) {
    End *listener = find_listener(relay, token);
    if (!listener)
        return;
    listener->is_listening = false;
    atomic_store(&queue_of(listener)->state, QUEUE_PEER_CANNOT_LINK);
}

static void describe_route(const Route *route, const Gpu *from, const Gpu *to, Text *text) {
    const char *path = route_path(route, from, to);
    text_printf(text, "from %s to %s %s, because %s", from->uuid.text, to->uuid.text,
                relay_path_phrase(path), route->reason);
}

static int link_to(Rank *rank, End *listener, End **ret, Text *route_text, Error *error) {
    Rank *receiver = listener->rank;
    const Route *route = NULL;
    int r = gpu_choose_route(rank->gpu, receiver->gpu, field_string(rank->admission, FIELD_ROUTE),
                             &route, error);
    if (r < 0)
        return r;
    r = route->is_direct ? regions_admit_writer(&receiver->regions, rank->gpu, error) : 0;
    if (r < 0)
        return r;
    AUTO_FREE Lane *lane = malloc(sizeof *lane);
    if (!lane)
        return error_set_no_memory(error);
    End *end = NULL;
    r = open_end(rank, &end, error);
    if (r < 0)
        return r;

    *lane = (Lane){
        .link = {.sender = {.queue = queue_of(end), .regions = rank->regions.items},
                 .receiver = {.queue = queue_of(listener), .regions = receiver->regions.items},
                 .is_direct = route->is_direct},
        .target = receiver->gpu->engine,
        .workload = rank->payer};
    end->lane = listener->lane = MOVE(lane);
    end->other = listener;
    listener->other = end;
    engines_pause();
    engine_add_lane(rank->gpu->engine, end->lane);
    atomic_store(&queue_of(end)->state, QUEUE_LINKED);
    atomic_store(&queue_of(listener)->state, QUEUE_LINKED);
    engines_resume();
    describe_route(route, rank->gpu, receiver->gpu, route_text);
    note_change(rank->relay);
    *ret = end;
    return 0;
}

/* A listener is told of a refusal too, since it would otherwise wait for ever. */
int rank_connect(Rank *rank, const uint8_t token[static RELAY_TOKEN_BYTES], End **ret,
                 Text *route_text, Error *error) {
    End *listener = find_listener(rank->relay, token);
    if (!listener)
        return error_set(error, ERROR_COPY_REFUSED, "Look in that rank's log for the first error.",
                         "the peer has ended, or no longer waits for this connection");
    listener->is_listening = false;
    if (!field_is(listener->rank->admission, FIELD_SPACE,
                  field_string(rank->admission, FIELD_SPACE))) {
        atomic_store(&queue_of(listener)->state, QUEUE_PEER_IN_OTHER_SPACE);
        return error_set(error, ERROR_COPY_REFUSED, RELAY_SPACE_REMEDY, RELAY_SPACE_PROBLEM);
    }
    int r = link_to(rank, listener, ret, route_text, error);
    if (r < 0)
        atomic_store(&queue_of(listener)->state, QUEUE_PEER_CANNOT_LINK);
    return r;
}

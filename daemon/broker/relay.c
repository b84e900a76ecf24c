#include "daemon/broker/relay.h"

#include <sys/socket.h>

#include "common/hex.h"
#include "common/program/log.h"
#include "proto/formats/relay.h"
#include "proto/types/relay_queue.h"

#define SOCKET_NAME "relay"
#define NOTABLE_SILENCE_SECONDS 5
/* Starting CUDA on a node with many GPUs can take a good part of this. */
#define LONGEST_SILENCE_SECONDS 45

struct RelayRank {
    LIST_ENTRY(RelayRank) link;
    uint64_t id;
    Charge charge;
};

static void rank_free(RelayRank *rank) {
    charge_close(&rank->charge);
    LIST_REMOVE(rank, link);
    free(rank);
}

static RelayRank *rank_new(Relay *relay, uint64_t id) {
    RelayRank *rank = calloc(1, sizeof *rank);
    if (rank) {
        rank->id = id;
        LIST_INSERT_HEAD(&relay->ranks, rank, link);
    }
    return rank;
}

void relay_waiter_cancel(RelayWaiter *waiter) {
    if (waiter->is_waiting)
        LIST_REMOVE(waiter, link);
    waiter->is_waiting = false;
}

static void call_waiters(Relay *relay, const Error *failure) {
    for (RelayWaiter *waiter; (waiter = LIST_FIRST(&relay->waiters));) {
        relay_waiter_cancel(waiter);
        waiter->done(waiter, failure);
    }
}

static bool is_listed(const json_object *state, uint64_t id) {
    FOR_EACH_JSON (rank, field(state, FIELD_RANKS))
        if (field_uint_or(rank, FIELD_ID, 0) == id)
            return true;
    return false;
}

/* With NULL for `state`, this drops them all. */
static void drop_departed_ranks(Relay *relay, const json_object *state) {
    uint64_t last_id = field_uint_or(state, FIELD_LAST_ID, UINT64_MAX);
    for (RelayRank *rank = LIST_FIRST(&relay->ranks), *next; rank; rank = next) {
        next = LIST_NEXT(rank, link);
        if (rank->id <= last_id && !is_listed(state, rank->id))
            rank_free(rank);
    }
}

static void disconnect(Relay *relay) {
    helper_free(MOVE(relay->process));
    if (relay->tick)
        event_free(MOVE(relay->tick));
    relay->silent_seconds = 0;
    json_object_put(MOVE(relay->state));
    drop_departed_ranks(relay, NULL);
}

/* The ranks are there already, so they are charged whatever the limits say. */
static void adopt_state(Relay *relay, const json_object *state) {
    hex_decode(string_or(field_string(state, FIELD_SALT), ""), sizeof relay->salt, &relay->salt);
    relay->last_id = field_uint_or(state, FIELD_LAST_ID, 0);
    FOR_EACH_JSON (listed, field(state, FIELD_RANKS)) {
        RelayRank *rank = rank_new(relay, field_uint_or(listed, FIELD_ID, 0));
        Actor payer = {.workload = field_string(listed, FIELD_PAYER)};
        Error error;
        if (rank && charge_open(&rank->charge, relay->quotas, &payer, &error) == 0)
            charge_force(&rank->charge, RESOURCE_RELAY_RANKS, 1);
    }
}

static int describe_loss(const char *problem, Error *error) {
    return error_set(error, ERROR_COPY_FAILED, "Try again. If it recurs, look in gdrd's log.",
                     "gdrd's relay %s", problem);
}

uint64_t relay_silence(const Relay *relay) {
    return relay->silent_seconds >= NOTABLE_SILENCE_SECONDS ? relay->silent_seconds : 0;
}

static int check_answers(const Relay *relay, Error *error) {
    if (relay->silent_seconds < LONGEST_SILENCE_SECONDS)
        return 0;
    return error_set(error, ERROR_COPY_REFUSED, RELAY_SILENCE_REMEDY, RELAY_SILENCE_PROBLEM,
                     relay->silent_seconds);
}

static void on_tick(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Relay *relay = context;
    Error error;
    if (++relay->silent_seconds == LONGEST_SILENCE_SECONDS && check_answers(relay, &error) < 0) {
        log_error(&error);
        call_waiters(relay, &error);
    }
}

static int start_ticking(Relay *relay, Error *error) {
    relay->tick = event_new(relay->loop, -1, EV_PERSIST, on_tick, relay);
    if (relay->tick && event_add(relay->tick, &(struct timeval){.tv_sec = 1}) == 0)
        return 0;
    disconnect(relay);
    return error_set_no_memory(error);
}

static void on_report(void *context, const json_object *state, const char *problem) {
    Relay *relay = context;
    if (!state) {
        if (array_length(field(relay->state, FIELD_RANKS)) > 0)
            log_line(LOG_LEVEL_WARNING, "lost the relay while it had ranks of NCCL");
        disconnect(relay);
        Error error;
        describe_loss(problem, &error);
        call_waiters(relay, &error);
        return;
    }
    relay->silent_seconds = 0;
    if (!relay->state)
        adopt_state(relay, state);
    drop_departed_ranks(relay, state);
    json_object_put(relay->state);
    relay->state = json_object_get((json_object *)state);
    call_waiters(relay, NULL);
}

static void try_to_connect(Relay *relay) {
    Error none_runs;
    if (relay->path.length > 0 && helper_connect(relay->loop, text_string(&relay->path), on_report,
                                                 relay, &relay->process, &none_runs) == 0)
        (void)start_ticking(relay, &none_runs);
}

void relay_find(Relay *relay, const char *state_folder, const char *socket_path) {
    if (state_folder)
        text_printf(&relay->path, "%s/" SOCKET_NAME, state_folder);
    else if (socket_path)
        text_printf(&relay->path, "%s." SOCKET_NAME, socket_path);
    try_to_connect(relay);
}

void relay_release(Relay *relay) {
    disconnect(relay);
    text_release(&relay->path);
}

static int start(Relay *relay, const char *const *gpus, Error *error) {
    const char *arguments[VIEW_GPUS_MAX + 3] = {RELAY_PROGRAM, text_string(&relay->path)};
    for (size_t i = 0; i < VIEW_GPUS_MAX && gpus[i]; i++)
        arguments[2 + i] = gpus[i];
    int r = helper_spawn(relay->loop, arguments, on_report, relay, &relay->process, error);
    return r < 0 ? r : start_ticking(relay, error);
}

int relay_await(Relay *relay, RelayWaiter *waiter, const char *const *gpus, Error *error) {
    if (!relay->process)
        try_to_connect(relay);
    int r = relay->process ? check_answers(relay, error) : start(relay, gpus, error);
    if (r < 0)
        return r;
    waiter->is_waiting = true;
    LIST_INSERT_HEAD(&relay->waiters, waiter, link);
    return 0;
}

static int hand_over(Relay *relay, const RelayRank *rank, const Space *space, const char *gpu,
                     int *ret_socket, Error *error) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_set_errno(error, errno, "make a socket for the relay");
    AUTO_CLOSE int ranks_end = pair[0];
    AUTO_CLOSE int relays_end = pair[1];
    AUTO_WRITER admission = {0};
    writer_begin_object(&admission, NO_KEY);
    writer_uint(&admission, FIELD_ID, rank->id);
    writer_string(&admission, FIELD_SPACE, space->name);
    writer_string(&admission, FIELD_PAYER, rank->charge.account->name);
    writer_string(&admission, FIELD_GPU, gpu);
    writer_string(&admission, FIELD_ROUTE, relay->route);
    writer_end_object(&admission);
    if (helper_send(relay->process, &admission, &(FdList){{relays_end}, 1}) < 0) {
        /* Part of the message may have left, so the next call has to connect afresh. */
        helper_set_deadline(relay->process, 0);
        return describe_loss("did not take the rank", error);
    }
    *ret_socket = fd_move(&ranks_end);
    return 0;
}

int relay_admit(Relay *relay, const Charge *payer, const Space *space, const char *gpu,
                int *ret_socket, Error *error) {
    assert(relay->state);
    int r = check_answers(relay, error);
    if (r < 0)
        return r;
    RelayRank *rank = rank_new(relay, ++relay->last_id);
    if (!rank)
        return error_set_no_memory(error);
    charge_open_beside(&rank->charge, payer);
    r = charge_set(&rank->charge, RESOURCE_RELAY_RANKS, 1, error);
    if (r == 0)
        r = hand_over(relay, rank, space, gpu, ret_socket, error);
    if (r < 0)
        rank_free(rank);
    return r;
}

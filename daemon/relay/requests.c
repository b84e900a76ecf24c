#include "daemon/relay/requests.h"

#include <inttypes.h>

#include "common/hex.h"
#include "daemon/broker/fd_checks.h"
#include "daemon/relay/host_memory.h"
#include "proto/formats/relay.h"
#include "proto/varlink/error_reply.h"

typedef struct {
    Rank *rank;
    Message request;
    Writer reply;
    FdList reply_fds;
} Exchange;

static void exchange_release(Exchange *exchange) {
    message_release(&exchange->request);
    writer_release(&exchange->reply);
}

static int refuse_request(Error *error) {
    return error_set(error, ERROR_BAD_MESSAGE, "Use the plugin of the host's release of gdrd.",
                     "gdrd's relay does not understand the request");
}

/* Takes the descriptor only if it is of a kind whose close() cannot block. The caller then closes
 * it before the reply, so that it keeps no memory alive afterwards. */
static int take_memory(Message *request, size_t index, int *ret_fd, Error *error) {
    if (index >= request->fds.count)
        return refuse_request(error);
    int *fd = &request->fds.fds[index];
    int r = is_file_in_memory(*fd) ? 0 : fd_check_chunk(*fd, error);
    if (r < 0)
        return r;
    *ret_fd = fd_move(fd);
    return 0;
}

static uint64_t claimed_size(const Exchange *exchange) {
    return field_uint_or(exchange->request.json, FIELD_SIZE, 0);
}

static int handle_hello(Exchange *exchange, Error *error) {
    Rank *rank = exchange->rank;
    uint64_t version = field_uint_or(exchange->request.json, FIELD_VERSION, 0);
    if (version != RELAY_PROTOCOL_VERSION)
        return error_set(error, ERROR_COPY_REFUSED,
                         "Use the plugin of the host's release of gdrd. After an upgrade, the old "
                         "relay runs until its last job has ended.",
                         "the plugin speaks version %" PRIu64 ", and gdrd's relay version %d",
                         version, RELAY_PROTOCOL_VERSION);
    const Error *failure = rank->relay->start_failure;
    if (failure)
        return error_set(error, ERROR_COPY_REFUSED, failure->remedy,
                         "gdrd's relay cannot start: %s", failure->message);
    AUTO_CLOSE int proof = -1;
    AUTO_CLOSE int queues = -1;
    int r = take_memory(&exchange->request, 0, &proof, error);
    if (r == 0)
        r = take_memory(&exchange->request, 1, &queues, error);
    if (r == 0)
        r = rank_start(rank, proof, claimed_size(exchange), queues, error);
    if (r < 0)
        return r;
    writer_hex(&exchange->reply, FIELD_RELAY, rank->relay->id, RELAY_ID_BYTES);
    exchange->reply_fds = (FdList){{rank->doorbell}, 1};
    return 0;
}

static int handle_listen(Exchange *exchange, Error *error) {
    End *end = NULL;
    int r = rank_listen(exchange->rank, &end, error);
    if (r < 0)
        return r;
    writer_uint(&exchange->reply, FIELD_QUEUE, (uint64_t)(end - exchange->rank->ends));
    writer_hex(&exchange->reply, FIELD_TOKEN, end->token, RELAY_TOKEN_BYTES);
    return 0;
}

static bool read_token(const Exchange *exchange, uint8_t token[static RELAY_TOKEN_BYTES]) {
    const char *digits = field_string(exchange->request.json, FIELD_TOKEN);
    return digits && hex_decode(digits, RELAY_TOKEN_BYTES, token) >= 0;
}

static int handle_decline(const Exchange *exchange, Error *error) {
    uint8_t token[RELAY_TOKEN_BYTES];
    if (!read_token(exchange, token))
        return refuse_request(error);
    relay_decline(exchange->rank->relay, token);
    return 0;
}

static int handle_connect(Exchange *exchange, Error *error) {
    uint8_t token[RELAY_TOKEN_BYTES];
    if (!read_token(exchange, token))
        return refuse_request(error);
    End *end = NULL;
    AUTO_TEXT route = {0};
    int r = rank_connect(exchange->rank, token, &end, &route, error);
    if (r < 0)
        return r;
    writer_uint(&exchange->reply, FIELD_QUEUE, (uint64_t)(end - exchange->rank->ends));
    writer_string(&exchange->reply, FIELD_ROUTE, text_string(&route));
    return 0;
}

static int handle_register(Exchange *exchange, Error *error) {
    AUTO_CLOSE int fd = -1;
    int r = take_memory(&exchange->request, 0, &fd, error);
    if (r < 0)
        return r;
    uint64_t region = 0;
    bool is_host = field_is_true(exchange->request.json, FIELD_HOST);
    r = regions_add(&exchange->rank->regions, fd, claimed_size(exchange), is_host, &region, error);
    if (r < 0)
        return r;
    writer_uint(&exchange->reply, FIELD_REGION, region);
    return 0;
}

static int handle(Exchange *exchange, Error *error) {
    Rank *rank = exchange->rank;
    const json_object *json = exchange->request.json;
    const char *request = field_string(json, FIELD_REQUEST);
    if (string_equal(request, VALUE_REQUEST_DECLINE))
        return handle_decline(exchange, error);
    if (!rank->gpu)
        return string_equal(request, VALUE_REQUEST_HELLO) ? handle_hello(exchange, error)
                                                          : refuse_request(error);
    if (string_equal(request, VALUE_REQUEST_LISTEN))
        return handle_listen(exchange, error);
    if (string_equal(request, VALUE_REQUEST_CONNECT))
        return handle_connect(exchange, error);
    if (string_equal(request, VALUE_REQUEST_REGISTER))
        return handle_register(exchange, error);
    if (string_equal(request, VALUE_REQUEST_CLOSE))
        rank_close_queue(rank, field_uint_or(json, FIELD_QUEUE, RELAY_QUEUES_MAX));
    else if (string_equal(request, VALUE_REQUEST_DEREGISTER))
        regions_remove(&rank->regions, field_uint_or(json, FIELD_REGION, RELAY_REGIONS_MAX));
    else
        return refuse_request(error);
    return 0;
}

static bool has_unwanted_fds(const Message *request) {
    FOR_EACH (fd, request->fds.fds, request->fds.count)
        if (*fd >= 0)
            return true;
    return false;
}

/* Returns whether the rank may stay. One that sends ahead, does not read its replies or sends stray
 * descriptors may not, so the relay never holds or waits for anything on a rank's account. */
static bool answer_one(Rank *rank) {
    AUTO(exchange_release) Exchange exchange = {.rank = rank};
    Error error;
    int r = stream_receive(&rank->stream, &exchange.request, &error);
    if (r < 0)
        return r == -EAGAIN;
    writer_begin_reply(&exchange.reply, NULL);
    if (handle(&exchange, &error) < 0)
        error_reply_write(&exchange.reply, &error);
    else
        writer_end_message(&exchange.reply);
    return stream_send(&rank->stream, &exchange.reply, &exchange.reply_fds) == 0 &&
           !stream_has_output(&rank->stream) && !stream_has_whole_message(&rank->stream) &&
           !has_unwanted_fds(&exchange.request);
}

static void on_readable(evutil_socket_t fd, short what, void *rank) {
    (void)fd, (void)what;
    if (!answer_one(rank))
        rank_free(rank);
}

void requests_serve(Relay *relay, json_object *admission, int socket) {
    Rank *rank = rank_new(relay, admission, socket);
    if (!rank)
        return;
    rank->readable = event_new(relay->loop, socket, EV_READ | EV_PERSIST, on_readable, rank);
    if (!rank->readable || event_add(rank->readable, NULL) < 0)
        rank_free(rank);
}

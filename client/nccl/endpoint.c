#include "client/nccl/endpoint.h"

#include <sys/eventfd.h>

#include "client/nccl/log.h"
#include "common/hex.h"
#include "common/io.h"
#include "proto/formats/relay.h"

#define CHECK_RELAY_MS 100
#define SLOW_ACCEPT_MS 30000
#define SEE_THE_PEER "Look in that rank's log for the first error."
#define SAME_COMMAND "Start every rank with 'gdrctl share --nccl'."

/* A rank without the plugin takes a handle for one of NCCL's own nets. Those begin with a socket
 * address, whose family the magic makes invalid, and keep state of their own after 40 bytes. So
 * that rank fails cleanly as long as the rest is zero. */
typedef struct {
    char magic[7];
    uint8_t has_failed;
    uint8_t node[8];
    uint8_t relay[RELAY_ID_BYTES];
    uint8_t token[RELAY_TOKEN_BYTES];
} Handle;
static_assert(sizeof(Handle) <= 40, "NCCL's own nets would misread a longer handle");

static const char handle_magic[] = {'g', 'd', 'r', 'd', 'n', 'e', 't'};

/* Containers share their host's boot id. Without /proc, the node stays unknown, as zeros. */
static void read_node(uint8_t node[static 8]) {
    AUTO_TEXT boot_id = {0};
    if (file_read_all("/proc/sys/kernel/random/boot_id", KIB, &boot_id) == 0 && boot_id.length >= 8)
        memcpy(node, boot_id.data, 8);
}

static int open_queue(Endpoint *endpoint, Writer *request, Message *reply, Error *error) {
    int r = session_call(endpoint->session, request, NULL, reply, error);
    if (r < 0)
        return r;
    uint64_t number = field_uint_or(reply_parameters(reply), FIELD_QUEUE, RELAY_QUEUES_MAX);
    if (number >= RELAY_QUEUES_MAX)
        return error_set_odd_reply(error, "a queue");
    endpoint->queue = &endpoint->session->queues[number];
    return 0;
}

static int start_listening(Endpoint *endpoint, Handle *handle, Error *error) {
    int r = session_get(NULL, &endpoint->session, error);
    if (r < 0)
        return r;
    AUTO_WRITER request = {0};
    AUTO_MESSAGE reply = {0};
    session_begin_request(&request, VALUE_REQUEST_LISTEN);
    r = open_queue(endpoint, &request, &reply, error);
    if (r < 0)
        return r;
    memcpy(handle->relay, endpoint->session->relay_id, RELAY_ID_BYTES);
    hex_decode(string_or(field_string(reply_parameters(&reply), FIELD_TOKEN), ""),
               RELAY_TOKEN_BYTES, handle->token);
    return 0;
}

int endpoint_listen(char handle[static NCCL_HANDLE_BYTES], Endpoint **ret, Error *error) {
    Endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return error_set_no_memory(error);
    Handle own = {0};
    memcpy(own.magic, handle_magic, sizeof handle_magic);
    read_node(own.node);
    own.has_failed = start_listening(endpoint, &own, &endpoint->failure) < 0;
    memset(handle, 0, NCCL_HANDLE_BYTES);
    memcpy(handle, &own, sizeof own);
    *ret = endpoint;
    return 0;
}

static int check_handle(const Handle *handle, const Session *session, Error *error) {
    static const uint8_t unknown[sizeof handle->node];
    uint8_t node[sizeof handle->node] = {0};
    read_node(node);
    if (memcmp(handle->magic, handle_magic, sizeof handle_magic) != 0)
        return error_set(error, ERROR_NO_ROUTE, SAME_COMMAND,
                         "the peer does not use gdrd's plugin");
    if (!handle->has_failed && memcmp(handle->relay, session->relay_id, RELAY_ID_BYTES) == 0)
        return 0;
    if (memcmp(handle->node, node, sizeof node) != 0 && memcmp(node, unknown, sizeof node) != 0 &&
        memcmp(handle->node, unknown, sizeof node) != 0)
        return error_set(error, ERROR_NO_ROUTE, "Run a job of several nodes without the plugin.",
                         "the peer is on another node, and gdrd's plugin joins only the ranks of "
                         "one");
    if (handle->has_failed)
        return error_set(error, ERROR_NO_ROUTE, SEE_THE_PEER,
                         "the peer could not reach gdrd's relay");
    return error_set(
        error, ERROR_NO_ROUTE,
        "Mount the same gdrd's socket into every rank's container, and start the job "
        "again.",
        "the peer uses another relay: it has another gdrd, or the relay was restarted");
}

static void log_route_once(Session *session, const char *route) {
    if (!route || strstr(text_string(&session->logged_routes), route))
        return;
    text_append(&session->logged_routes, route);
    log_info("Sending %s", route);
}

static int start_sending(Endpoint *endpoint, const Handle *handle, Error *error) {
    int r = session_get(handle->token, &endpoint->session, error);
    if (r < 0)
        return r;
    r = check_handle(handle, endpoint->session, error);
    if (r < 0)
        return r;
    AUTO_WRITER request = {0};
    AUTO_MESSAGE reply = {0};
    session_begin_request(&request, VALUE_REQUEST_CONNECT);
    writer_hex(&request, FIELD_TOKEN, handle->token, RELAY_TOKEN_BYTES);
    r = open_queue(endpoint, &request, &reply, error);
    if (r < 0)
        return r;
    log_route_once(endpoint->session, field_string(reply_parameters(&reply), FIELD_ROUTE));
    return 0;
}

int endpoint_connect(const char handle[static NCCL_HANDLE_BYTES], Endpoint **ret, Error *error) {
    Endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return error_set_no_memory(error);
    endpoint->is_sender = true;
    Handle peers;
    memcpy(&peers, handle, sizeof peers);
    int r = start_sending(endpoint, &peers, error);
    if (r < 0) {
        endpoint_close(endpoint);
        return r;
    }
    *ret = endpoint;
    return 0;
}

/* A failure means that the relay has gone, and the queue with it. */
void endpoint_close(Endpoint *endpoint) {
    if (!endpoint)
        return;
    if (endpoint->queue) {
        AUTO_WRITER request = {0};
        session_begin_request(&request, VALUE_REQUEST_CLOSE);
        writer_uint(&request, FIELD_QUEUE, (uint64_t)(endpoint->queue - endpoint->session->queues));
        Error ignored;
        (void)session_call(endpoint->session, &request, NULL, NULL, &ignored);
    }
    session_unref(endpoint->session);
    free(endpoint);
}

static int describe_state(QueueState state, Error *error) {
    switch (state) {
    case QUEUE_PEER_CLOSED:
        return error_set(error, ERROR_COPY_FAILED, SEE_THE_PEER,
                         "the peer has closed the connection");
    case QUEUE_PEER_ENDED:
        return error_set(error, ERROR_COPY_FAILED, SEE_THE_PEER, "the peer's process has ended");
    case QUEUE_PEER_IN_OTHER_SPACE:
        return error_set(error, ERROR_NO_ROUTE, RELAY_SPACE_REMEDY, RELAY_SPACE_PROBLEM);
    case QUEUE_PEER_CANNOT_LINK:
        return error_set(error, ERROR_NO_ROUTE, SEE_THE_PEER, "the peer could not connect");
    case QUEUE_MESSAGE_TOO_LONG:
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Check that the ranks call the same operations with the same sizes, and "
                         "have the same NCCL_ variables.",
                         "a message is longer than its receiver expects");
    default:
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Check that no buffer is freed or deregistered while NCCL uses it.",
                         "a message of this rank or its peer lies outside registered memory");
    }
}

static int check_relay(Endpoint *endpoint, Error *error) {
    if (session_is_lost(endpoint->session))
        return error_set_relay_lost(error);
    uint64_t pulse = atomic_load(&endpoint->queue->pulse);
    if (pulse != endpoint->pulse)
        endpoint->silence = (Silence){0};
    endpoint->pulse = pulse;
    return session_bear_silence(endpoint->session, &endpoint->silence, error);
}

/* Returns 0 if it is worth waiting on. `state` must have been read before the wait was found to be
 * unfinished, because the relay completes what it can before it sets the state. */
static int check_wait(Endpoint *endpoint, QueueState state, Error *error) {
    if (state > QUEUE_LINKED)
        return describe_state(state, error);
    uint64_t now = now_ms();
    if (endpoint->check_relay_at_ms == 0) {
        endpoint->check_relay_at_ms = now + CHECK_RELAY_MS;
        endpoint->silence = (Silence){0};
    }
    if (now < endpoint->check_relay_at_ms)
        return 0;
    endpoint->check_relay_at_ms = now + CHECK_RELAY_MS;
    return check_relay(endpoint, error);
}

/* The peer may rightly be waiting for a third rank, so a long wait is no error. A handle travels
 * one way, so a sender that cannot reach this relay has no means to say that it will not come. */
static void warn_of_slow_accept(Endpoint *endpoint) {
    if (endpoint->warn_at_ms == 0)
        endpoint->warn_at_ms = now_ms() + SLOW_ACCEPT_MS;
    if (now_ms() < endpoint->warn_at_ms)
        return;
    endpoint->warn_at_ms = NO_DEADLINE;
    log_warning(
        "a peer has not connected yet; it may be late, lack gdrd or its plugin, or be on another "
        "node",
        SEE_THE_PEER);
}

int endpoint_accept(Endpoint *endpoint, Error *error) {
    if (!endpoint->queue) {
        *error = endpoint->failure;
        return error_result(error);
    }
    QueueState state = atomic_load(&endpoint->queue->state);
    if (state == QUEUE_LINKED)
        return 1;
    warn_of_slow_accept(endpoint);
    return check_wait(endpoint, state, error);
}

Request *endpoint_post(Endpoint *endpoint, void *data, size_t size, const Memory *memory) {
    RelayQueue *queue = endpoint->queue;
    size_t slot = endpoint->posted_count % RELAY_QUEUE_DEPTH;
    Request *request = &endpoint->requests[slot];
    if (request->is_pending)
        return NULL;
    *request = (Request){
        .endpoint = endpoint, .is_pending = true, .number = ++endpoint->posted_count, .data = data};

    /* The relay refuses a range that is not registered, so that needs no second way to fail. */
    RelayPost post = {.region = RELAY_REGIONS_MAX, .size = size};
    uint64_t offset = memory ? (uintptr_t)data - memory->base : 0;
    if (memory && offset < memory->size) {
        post.offset = offset;
        post.size = endpoint->is_sender ? size : u64_min(size, memory->size - offset);
        post.region = memory->region;
        if (memory->shadow && !endpoint->is_sender)
            request->shadow = (char *)memory->shadow + offset;
        else if (memory->shadow && size <= memory->size - offset)
            memcpy((char *)memory->shadow + offset, data, size);
    }
    queue->posts[slot] = post;
    atomic_store(&queue->posted, request->number);
    if (atomic_load(&queue->wants_doorbell) && atomic_exchange(&queue->wants_doorbell, 0))
        eventfd_write(endpoint->session->doorbell, 1);
    return request;
}

/* By the protocol LL, a kernel polls this memory and needs each aligned word to change at once,
 * which memcpy() does not promise. */
static void copy_whole_words(char *to, const char *from, size_t size) {
    size_t done = 0;
    if ((uintptr_t)to % sizeof(uint64_t) == 0)
        for (uint64_t word; size - done >= sizeof word; done += sizeof word) {
            memcpy(&word, from + done, sizeof word);
            *(volatile uint64_t *)(to + done) = word;
        }
    memcpy(to + done, from + done, size - done);
}

int request_test(Request *request, size_t *ret_size, Error *error) {
    Endpoint *endpoint = request->endpoint;
    RelayQueue *queue = endpoint->queue;
    QueueState state = atomic_load(&queue->state);
    if (atomic_load(&queue->completed) < request->number)
        return check_wait(endpoint, state, error);
    *ret_size = queue->sizes[(request->number - 1) % RELAY_QUEUE_DEPTH];
    if (request->shadow)
        copy_whole_words(request->data, request->shadow, *ret_size);
    request->is_pending = false;
    endpoint->check_relay_at_ms = 0;
    return 1;
}

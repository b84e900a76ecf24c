/* A watch follows the exports whose names begin with a prefix.
 *
 * It has a connection of its own, on which one Watch call is always under way. gdrd answers the
 * first at once, and each later one as soon as an export has come or gone since the last answer.
 * A new connection therefore begins with the whole truth, and a restart of gdrd hides nothing.
 *
 * The caller polls one descriptor for the life of the watch, although the connection is replaced
 * after each restart. So that descriptor is an epoll instance, which holds the connection and a
 * timer. The timer fires when there is work that no input announces: the first list is waiting, or
 * it is time to look for gdrd again. After the opening, no step blocks, so a watch can run in an
 * event loop whatever state gdrd is in. */
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "client/lib/client.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"
#include "proto/varlink/error_reply.h"
#include "proto/varlink/socket_path.h"

#define RECONNECT_MS 20

struct gdrclient_watch {
    Text socket_path;
    Writer request; /* the finished call, which is the same each time */
    pid_t pid;
    int epoll;
    int timer;
    Connection *connection;  /* NULL while gdrd is away */
    uint64_t away_since_ms;  /* 0 unless the last attempt to connect failed */
    json_object *first_list; /* until it has been handed out */
};

/* Setting the timer also clears its readiness. A delay of 0 stops it. */
static void set_timer(const gdrclient_watch *watch, long delay_ns) {
    timerfd_settime(watch->timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay_ns}, NULL);
}

static int add_to_epoll(const gdrclient_watch *watch, int fd, Error *error) {
    if (epoll_ctl(watch->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return error_set_errno(error, errno, "set up the watch's descriptor");
    return 0;
}

/* Closing the socket would not take it out of the epoll instance while a child of fork() has it. */
static void disconnect(gdrclient_watch *watch) {
    if (watch->connection)
        epoll_ctl(watch->epoll, EPOLL_CTL_DEL, watch->connection->stream.fd, NULL);
    connection_free(MOVE(watch->connection));
    set_timer(watch, RECONNECT_MS * 1000000L);
}

/* If gdrd has closed the connection, that shows as input, and is dealt with then. */
static void ask_for_change(gdrclient_watch *watch) {
    connection_notify(watch->connection, &watch->request);
    if (watch->connection->is_broken)
        disconnect(watch);
}

static int reconnect(gdrclient_watch *watch, Error *error) {
    int socket = -1;
    set_timer(watch, RECONNECT_MS * 1000000L);
    int r = socket_connect(text_string(&watch->socket_path), &socket);
    if (errno_is_shortage(r))
        return error_set_errno(error, r, "reach gdrd again");
    if (r < 0) {
        if (watch->away_since_ms == 0)
            watch->away_since_ms = now_ms();
        return 0;
    }
    watch->away_since_ms = 0;
    r = connection_new(socket, &watch->connection, error);
    if (r < 0)
        return r;
    r = add_to_epoll(watch, socket, error);
    if (r < 0) {
        disconnect(watch);
        return r;
    }
    set_timer(watch, 0);
    /* A gdrd that refuses the connection has closed it already, and its reason is still to be read.
     */
    connection_notify(watch->connection, &watch->request);
    return 0;
}

static int take_list(const Message *reply, json_object **ret, Error *error) {
    json_object *list = field(reply_parameters(reply), FIELD_EXPORTS);
    if (!json_object_is_type(list, json_type_array))
        return error_set_odd_reply(error, "the exports");
    *ret = json_object_get(list);
    return 0;
}

static int receive_list(gdrclient_watch *watch, json_object **ret, Error *error) {
    AUTO_MESSAGE reply = {0};
    Stream *stream = &watch->connection->stream;
    int r = stream_receive(stream, &reply, error);
    if (r == -EAGAIN)
        return 0;
    if (r == -EPIPE || (r < 0 && stream->has_ended)) {
        disconnect(watch);
        return 0;
    }
    if (r >= 0)
        r = error_reply_read(reply.json, error);
    if (r >= 0)
        r = take_list(&reply, ret, error);
    /* The list may have been lost with the failure, and a new connection brings it again. */
    if (r < 0)
        disconnect(watch);
    else
        ask_for_change(watch);
    return r;
}

/* Does what the descriptor has become readable for. It leaves `ret` alone if that gives no list. */
static int advance(gdrclient_watch *watch, json_object **ret, Error *error) {
    if (!watch->first_list)
        return watch->connection ? receive_list(watch, ret, error) : reconnect(watch, error);
    *ret = MOVE(watch->first_list);
    if (watch->connection)
        set_timer(watch, 0);
    return 0;
}

static bool has_lost_daemon(const gdrclient_watch *watch) {
    return watch->away_since_ms > 0 && now_ms() - watch->away_since_ms >= RESTART_MS;
}

static int await_list(gdrclient_watch *watch, const gdrclient_options *options, json_object **ret,
                      Error *error) {
    if (watch->pid != getpid())
        return error_set_invalid(error, "watch", "Open a new watch in the child.",
                                 "the watch was opened before a fork");
    Deadline deadline = deadline_start(options->deadline_ms);
    deadline_set_check(&deadline, options->cancel_check, options->cancel_context);
    uint64_t until = deadline.ends_at;
    bool has_timeout = options->timeout_ms > 0;
    if (options->timeout_ms >= 0)
        until = u64_min(until, now_ms() + (uint64_t)options->timeout_ms + has_timeout);
    do {
        struct pollfd input = {.fd = watch->epoll, .events = POLLIN};
        int r = deadline_poll(&deadline, &input, until, true, error);
        if (r > 0)
            r = advance(watch, ret, error);
        if (r < 0 || *ret)
            return r;
        /* The timer ends each poll while gdrd is away, before that would ask the check. */
        if (now_ms() < until && (r = deadline_check(&deadline, error)) < 0)
            return r;
    } while (now_ms() < until && (has_timeout || !has_lost_daemon(watch)));
    if (has_lost_daemon(watch))
        return error_set(error, ERROR_DAEMON_LOST, "Start gdrd again. The watch then goes on.",
                         "gdrd has left %s and has not come back",
                         text_string(&watch->socket_path));
    return error_set(error, ERROR_WAIT_TIMED_OUT, "Call again to go on watching.",
                     "no export came or went in time");
}

int gdrclient_watch_next(gdrclient_watch *watch, const gdrclient_options *options,
                         gdrclient_exports **ret, gdrclient_error **ret_error) {
    if (!watch || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    json_object *list = NULL;
    int r = await_list(watch, options_or_defaults(options), &list, &error);
    if (r >= 0)
        *ret = (gdrclient_exports *)list;
    return error_deliver(r, &error, ret_error);
}

/* The first call is made like any other, and the watch then keeps its connection. */
static int subscribe(gdrclient_watch *watch, Operation *operation, Error *error) {
    AUTO_MESSAGE reply = {0};
    unsigned tries = 0;
    int r;
    do {
        r = operation_connect(operation, error);
        if (r >= 0)
            r = connection_call(operation->connection, &watch->request, NULL, WAIT_NOT,
                                &operation->deadline, &reply, error);
    } while (r < 0 && operation_should_retry(operation, &r, &tries, error));
    if (r < 0)
        return r;
    watch->connection = MOVE(operation->connection);
    r = take_list(&reply, &watch->first_list, error);
    if (r < 0)
        return r;
    r = add_to_epoll(watch, watch->connection->stream.fd, error);
    if (r < 0)
        return r;
    ask_for_change(watch);
    set_timer(watch, 1);
    /* The descriptor must be readable when the watch is handed out, and the timer takes a moment.
     */
    while (poll(&(struct pollfd){.fd = watch->timer, .events = POLLIN}, 1, -1) < 0 &&
           errno == EINTR)
        continue;
    return 0;
}

static void watch_close_indirect(gdrclient_watch **watch) {
    gdrclient_watch_close(*watch);
}

static int watch_new(Operation *operation, const char *prefix, gdrclient_watch **ret,
                     Error *error) {
    int r = export_prefix_check(prefix, error);
    if (r < 0)
        return r;
    AUTO(watch_close_indirect) gdrclient_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return error_set_no_memory(error);
    *watch = (gdrclient_watch){.pid = getpid(), .epoll = -1, .timer = -1};
    if ((watch->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (watch->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return error_set_errno(error, errno, "make the watch's descriptor");
    r = add_to_epoll(watch, watch->timer, error);
    if (r < 0)
        return r;
    text_append(&watch->socket_path, text_string(&operation->client->socket_path));
    if (watch->socket_path.failed)
        return error_set_no_memory(error);
    operation_begin_request(operation, &watch->request, METHOD_BROKER_WATCH);
    writer_string(&watch->request, FIELD_PREFIX, prefix);
    writer_end_message(&watch->request);
    r = subscribe(watch, operation, error);
    if (r < 0)
        return r;
    *ret = MOVE(watch);
    return 0;
}

int gdrclient_watch_open(gdrclient *client, const char *prefix, const gdrclient_options *options,
                         gdrclient_watch **ret, gdrclient_error **ret_error) {
    if (!client || !prefix || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = watch_new(&operation, prefix, ret, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_watch_fd(const gdrclient_watch *watch) {
    return watch ? watch->epoll : -1;
}

void gdrclient_watch_close(gdrclient_watch *watch) {
    if (!watch)
        return;
    /* A child may have closed all that it inherited, and have given the numbers to other files.
     * These two have no identity to check, so they are taken to share the fate of the socket. */
    if (watch->pid == getpid() ||
        (watch->connection && connection_has_its_socket(watch->connection))) {
        fd_close(&watch->epoll);
        fd_close(&watch->timer);
    }
    connection_free(watch->connection);
    json_object_put(watch->first_list);
    request_erase(&watch->request);
    text_release(&watch->socket_path);
    free(watch);
}

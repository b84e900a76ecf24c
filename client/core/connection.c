#include "client/core/connection.h"

#include <sys/socket.h>

#include "common/io.h"
#include "proto/formats/message.h"
#include "proto/varlink/error_reply.h"

/* This is longer than two scans at gdrd's longest deadline, so that a stuck scan is reported by
 * gdrd, which knows the cause. */
#define REPLY_TIMEOUT_MS 240000
#define SEE_THE_LOG "Look in gdrd's log (under systemd, journalctl -u gdrd), then try again."

int connection_new(int socket, Connection **ret, Error *error) {
    AUTO_CLOSE int fd = socket;
    AUTO_FREE Connection *connection = calloc(1, sizeof(Connection));
    if (!connection)
        return error_set_no_memory(error);
    int r = file_identity_read(fd, &connection->identity);
    if (r < 0)
        return error_set_errno(error, r, "examine the connection to gdrd");
    stream_init(&connection->stream, fd_move(&fd), REPLY_BYTES_MAX, NULL);
    connection->pid = getpid();
    *ret = MOVE(connection);
    return 0;
}

/* Closing is not enough, since a child of fork() may have the socket too. gdrd would then go on
 * with an abandoned call, keep attached memory, and count the fds of an unread reply as in flight.
 * A read without room for fds makes the kernel close them. */
static void hang_up(const Connection *connection) {
    int fd = connection->stream.fd;
    shutdown(fd, SHUT_RDWR);
    char unread[4 * KIB];
    while (connection->is_broken && recv(fd, unread, sizeof unread, MSG_DONTWAIT) > 0)
        continue;
}

void connection_free(Connection *connection) {
    if (!connection)
        return;
    if (!connection_has_its_socket(connection))
        connection->stream.fd = -1;
    else if (!connection_is_inherited(connection))
        hang_up(connection);
    stream_close(&connection->stream);
    free(connection);
}

bool connection_has_its_socket(const Connection *connection) {
    return fd_has_identity(connection->stream.fd, connection->identity);
}

bool connection_is_inherited(const Connection *connection) {
    return connection->pid != getpid();
}

bool spin_is_allowed(void) {
    return !string_equal(secure_getenv("GDRD_SPIN"), "0");
}

void connection_set_spin(Connection *connection, unsigned microseconds) {
    connection->spin_us = microseconds > 0 && spin_is_allowed() ? microseconds : 0;
}

static int send_request(Connection *connection, const Writer *request, const FdList *fds,
                        Deadline *deadline, uint64_t until, Error *error) {
    Stream *stream = &connection->stream;
    struct pollfd output = {.fd = stream->fd, .events = POLLOUT};
    int r = stream_send(stream, request, fds);
    while (r >= 0 && stream_has_output(stream)) {
        r = deadline_poll(deadline, &output, until, false, error);
        if (r < 0)
            return r;
        if (r == 0)
            return error_set_silent(error, "it did not read the request in time");
        r = stream_flush(stream);
    }
    /* gdrd may have said why before it closed the connection, so go on to read. */
    connection->is_broken = r == -EPIPE || r == -ECONNRESET;
    if (r < 0 && !connection->is_broken)
        return error_set_errno(error, r, "send a request to gdrd");
    return 0;
}

static int receive_reply(Connection *connection, Deadline *deadline, uint64_t until,
                         bool ends_on_signal, Message *ret, Error *error) {
    if (connection->spin_us > 0)
        fd_spin_for_input(connection->stream.fd, connection->spin_us);
    struct pollfd input = {.fd = connection->stream.fd, .events = POLLIN};
    int r;
    do {
        r = deadline_poll(deadline, &input, until, ends_on_signal, error);
        if (r < 0)
            return r;
        if (r == 0)
            return error_set_silent(error, "no reply came in time");
        r = stream_receive(&connection->stream, ret, error);
    } while (r == -EAGAIN);
    if (r == -EPIPE || (r < 0 && connection->stream.has_ended))
        return error_set(error, ERROR_DAEMON_LOST, SEE_THE_LOG,
                         "gdrd closed the connection without an answer");
    if (r < 0 && error->code == ERROR_BAD_MESSAGE)
        return error_set(error, ERROR_BAD_MESSAGE, "Check that the socket belongs to gdrd.",
                         "cannot read gdrd's reply: %s", error->message);
    return r;
}

static int exchange(Connection *connection, const Writer *request, const FdList *fds,
                    uint64_t wait_ms, Deadline *deadline, Message *ret, Error *error) {
    uint64_t until =
        deadline_for_step(deadline, u64_min(wait_ms, WIRE_NUMBER_MAX) + REPLY_TIMEOUT_MS);
    int r = send_request(connection, request, fds, deadline, until, error);
    if (r < 0)
        return r;
    return receive_reply(connection, deadline, until, wait_ms != WAIT_NOT, ret, error);
}

int connection_call(Connection *connection, const Writer *request, const FdList *fds,
                    uint64_t wait_ms, Deadline *deadline, Message *ret, Error *error) {
    AUTO_MESSAGE reply = {0};
    int r = deadline_check(deadline, error);
    if (r < 0)
        return r;
    r = exchange(connection, request, fds, wait_ms, deadline, &reply, error);
    if (r < 0) {
        connection->is_broken = true;
        return r;
    }
    r = error_reply_read(reply.json, error);
    if (r < 0)
        return r;
    *ret = reply;
    reply = (Message){0};
    return 0;
}

void connection_notify(Connection *connection, const Writer *request) {
    connection->is_broken = stream_send(&connection->stream, request, NULL) < 0 ||
                            stream_has_output(&connection->stream);
}

const json_object *reply_parameters(const Message *reply) {
    return field(reply->json, FIELD_PARAMETERS);
}

int error_set_odd_reply(Error *error, const char *lacking) {
    return error_set(error, ERROR_BAD_MESSAGE, "Check that the socket belongs to gdrd.",
                     "gdrd's reply lacks %s", lacking);
}

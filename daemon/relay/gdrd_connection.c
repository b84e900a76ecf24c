#include "daemon/relay/gdrd_connection.h"

#include <sys/random.h>
#include <sys/socket.h>

#include "common/program/log.h"
#include "daemon/loop/listening_socket.h"
#include "daemon/relay/requests.h"
#include "proto/formats/relay.h"

static void disconnect(GdrdConnection *connection) {
    if (connection->readable)
        event_free(MOVE(connection->readable));
    if (connection->writable)
        event_free(MOVE(connection->writable));
    stream_close(&connection->stream);
}

static void write_state(const GdrdConnection *connection, Writer *state) {
    writer_begin_object(state, NO_KEY);
    writer_hex(state, FIELD_SALT, connection->salt.bytes, sizeof connection->salt.bytes);
    writer_uint(state, FIELD_PID, (uint64_t)getpid());
    writer_uint(state, FIELD_LAST_ID, connection->last_id);
    writer_begin_array(state, FIELD_RANKS);
    const Rank *rank;
    LIST_FOREACH (rank, &connection->relay->ranks, entry) {
        writer_begin_object(state, NO_KEY);
        writer_uint(state, FIELD_ID, rank->id);
        writer_string(state, FIELD_PAYER, value_string(rank->payer));
        writer_end_object(state);
    }
    writer_end_array(state);
    writer_begin_array(state, FIELD_ROUTES);
    gpus_write_routes(&connection->relay->gpus, state);
    writer_end_array(state);
    writer_end_object(state);
}

static void send_what_is_owed(GdrdConnection *connection) {
    Stream *stream = &connection->stream;
    int r = stream_has_output(stream) ? stream_flush(stream) : 0;
    if (r >= 0 && !stream_has_output(stream) && connection->owes_report) {
        AUTO_WRITER state = {0};
        write_state(connection, &state);
        connection->owes_report = false;
        r = stream_send(stream, &state, NULL);
    }
    if (r < 0 || (stream_has_output(stream) && event_add(connection->writable, NULL) < 0))
        disconnect(connection);
}

void gdrd_connection_report(GdrdConnection *connection) {
    connection->owes_report = true;
    if (connection->readable)
        send_what_is_owed(connection);
}

static void on_writable(evutil_socket_t fd, short what, void *connection) {
    (void)fd, (void)what;
    send_what_is_owed(connection);
}

static void on_readable(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    GdrdConnection *connection = context;
    do {
        AUTO_MESSAGE admission = {0};
        Error error;
        int r = stream_receive(&connection->stream, &admission, &error);
        if (r == -EAGAIN)
            return;
        if (r < 0 || admission.fds.count != 1) {
            disconnect(connection);
            return;
        }
        connection->last_id = field_uint_or(admission.json, FIELD_ID, 0);
        requests_serve(connection->relay, admission.json, fd_move(&admission.fds.fds[0]));
        event_active(connection->relay->changed, EV_TIMEOUT, 0);
    } while (stream_has_whole_message(&connection->stream));
}

static void adopt(GdrdConnection *connection, int socket) {
    struct event_base *loop = connection->relay->loop;
    evutil_make_socket_nonblocking(socket);
    stream_init(&connection->stream, socket, REQUEST_BYTES_MAX, NULL);
    connection->readable = event_new(loop, socket, EV_READ | EV_PERSIST, on_readable, connection);
    connection->writable = event_new(loop, socket, EV_WRITE, on_writable, connection);
    if (!connection->readable || !connection->writable || event_add(connection->readable, NULL) < 0)
        disconnect(connection);
    gdrd_connection_report(connection);
}

static void on_new_gdrd(evutil_socket_t listener, short what, void *connection) {
    (void)what;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return;
    disconnect(connection);
    adopt(connection, socket);
}

static int start_listening(GdrdConnection *connection, const char *path, Error *error) {
    AUTO_CLOSE int fd = listening_socket_open(SOCKET_OPERATOR, path, true, error);
    if (fd < 0)
        return fd;
    evutil_make_socket_nonblocking(fd);
    connection->listener =
        event_new(connection->relay->loop, fd, EV_READ | EV_PERSIST, on_new_gdrd, connection);
    if (!connection->listener)
        return error_set_no_memory(error);
    connection->path = path;
    fd_move(&fd);
    return event_add(connection->listener, NULL) < 0 ? error_set_no_memory(error) : 0;
}

int gdrd_connection_open(GdrdConnection *connection, int socket, const char *path, Error *error) {
    if (getrandom(&connection->salt, sizeof connection->salt, 0) < 0) {
        close(socket);
        return error_set_errno(error, errno, "make the relay's salt");
    }
    if (path[0] != '\0' && start_listening(connection, path, error) < 0)
        log_line(LOG_LEVEL_WARNING, "%s, so a later gdrd will not find this relay", error->message);
    adopt(connection, socket);
    return 0;
}

void gdrd_connection_close(GdrdConnection *connection) {
    if (connection->path) {
        unlink(connection->path);
        int fd = event_get_fd(connection->listener);
        event_free(MOVE(connection->listener));
        close(fd);
    }
    disconnect(connection);
}

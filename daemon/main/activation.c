#include "daemon/main/activation.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "common/number.h"
#include "common/program/log.h"
#include "daemon/loop/libsystemd.h"

#define FIRST_FD 3

/* Returns 0 if the variable is not set to a number. */
static uint64_t read_number(const char *variable) {
    uint64_t number;
    return number_parse(getenv(variable), 10, &number) == 0 ? number : 0;
}

static int receive_fds(Activation *activation, Error *error) {
    if (read_number("LISTEN_PID") != (uint64_t)getpid())
        return 0;
    uint64_t count = read_number("LISTEN_FDS");
    char *names = arena_string(&activation->arena, getenv("LISTEN_FDNAMES"));
    while ((uint64_t)activation->count < count) {
        int fd = FIRST_FD + activation->count;
        if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
            return error_set(error, ERROR_SYSTEM, "Correct LISTEN_FDS, or unset it.",
                             "LISTEN_FDS counts the descriptor %d, which is not open", fd);
        size_t index = (size_t)activation->count++;
        *ARENA_APPEND(&activation->arena, activation->names, index) =
            string_or(strsep(&names, ":"), "unknown");
    }
    return 0;
}

int activation_receive(Activation *activation, Error *error) {
    static const char *const variables[] = {"NOTIFY_SOCKET",  "LISTEN_PID",   "LISTEN_FDS",
                                            "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC"};
    activation->notify_socket = arena_string(&activation->arena, getenv("NOTIFY_SOCKET"));
    /* systemd tells the store's size in FDSTORE from version 254 on. Before that, the unit must. */
    activation->store_capacity = read_number(getenv("FDSTORE") ? "FDSTORE" : "GDRD_STORE_ENTRIES");
    if (!getenv("WATCHDOG_PID") || read_number("WATCHDOG_PID") == (uint64_t)getpid())
        activation->watchdog_us = read_number("WATCHDOG_USEC");
    int r = receive_fds(activation, error);
    if (r < 0)
        return r;
    FOR_EACH_ELEMENT (variable, variables)
        unsetenv(*variable);
    libsystemd_load();
    return 0;
}

void activation_release(Activation *activation) {
    arena_release(&activation->arena);
}

int activation_find(const Activation *activation, const char *name) {
    for (int i = 0; i < activation->count; i++)
        if (string_equal(activation->names[i], name))
            return FIRST_FD + i;
    return -1;
}

/* Returns -1 if `fd` is not a socket. */
static int socket_option(int fd, int option) {
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

/* gdrd stores only files and unbound sockets. A socket with an address comes from a socket unit,
 * even if it is of a kind that gdrd cannot serve. */
static bool is_from_socket_unit(int fd) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 && size > sizeof(sa_family_t);
}

static int adopt_socket(RpcServer *server, Listener listeners[static 2], const char *name, int fd,
                        Error *error) {
    SocketRole role = string_equal(name, "operator") ? SOCKET_OPERATOR : SOCKET_WORKLOAD;
    if (listeners[role].event || socket_option(fd, SO_DOMAIN) != AF_UNIX ||
        socket_option(fd, SO_TYPE) != SOCK_STREAM || socket_option(fd, SO_ACCEPTCONN) != 1)
        return error_set(error, ERROR_SYSTEM,
                         "Pass one Unix stream socket, and one with FileDescriptorName=operator.",
                         "cannot use the socket '%s' that systemd passed", name);
    return listener_adopt(&listeners[role], server, role, fd, error);
}

static int restore_entry(Registry *registry, const char *name, int fd, Error *error) {
    AUTO_CLOSE int bundle = fd;
    return registry_restore(registry, name, bundle, error);
}

int activation_adopt(const Activation *activation, RpcServer *server, Listener listeners[static 2],
                     Registry *registry, Error *error) {
    for (int i = 0; i < activation->count; i++) {
        const char *name = activation->names[i];
        int fd = FIRST_FD + i;
        if (string_equal(name, LEDGER_NAME) || string_equal(name, READER_LEDGER_NAME))
            continue;
        int r = is_from_socket_unit(fd) ? adopt_socket(server, listeners, name, fd, error)
                                        : restore_entry(registry, name, fd, error);
        if (r < 0)
            return r;
    }
    if (registry->count > 0)
        log_line(LOG_LEVEL_INFO, "%zu export%s came back from the store", registry->count,
                 plural(registry->count));
    return 0;
}

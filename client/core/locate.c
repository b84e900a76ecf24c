#include "client/core/locate.h"

#include <sys/stat.h>

#define BUSY_TIMEOUT_MS 10000
#define RETRY_MS 10

typedef struct {
    SocketRole role;
    const char *path;
    const char *user_path; /* to try if `path` fails; or NULL */
    bool was_connected;
} Search;

const char *daemon_named_path(SocketRole role, const char *named_path) {
    if (named_path)
        return named_path;
    const char *variable = secure_getenv(socket_path_variable(role));
    return variable && variable[0] ? variable : NULL;
}

bool daemon_is_expected(const char *named_path) {
    return daemon_named_path(SOCKET_WORKLOAD, named_path) ||
           access(SYSTEM_SOCKET_FOLDER, F_OK) == 0;
}

/* Returns how long to wait for a gdrd that does not listen on `path`. The trace is read first
 * because a gdrd that starts makes its socket before it deletes the trace. */
static uint64_t restart_patience_ms(const char *path, bool was_connected) {
    uint64_t age_ms = 0;
    bool has_trace = socket_path_read_trace(path, &age_ms);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        return RESTART_MS;
    /* The socket may have become a trace between the two looks. */
    if (has_trace || socket_path_read_trace(path, &age_ms))
        return RESTART_MS - u64_min(age_ms, RESTART_MS);
    return was_connected ? RESTART_MS : 0;
}

static bool is_absence(int failure) {
    return failure == -ENOENT || failure == -ECONNREFUSED;
}

/* Returns when to give up after `failure`, which may be at once. */
static uint64_t choose_end(const Search *search, int failure, const Deadline *deadline) {
    /* The listener's queue can be full for a moment when many clients start together. */
    if (failure == -EAGAIN)
        return deadline_for_step(deadline, BUSY_TIMEOUT_MS);
    uint64_t patience_ms = 0;
    if (is_absence(failure))
        patience_ms = restart_patience_ms(search->path, search->was_connected);
    if (search->user_path && !errno_is_shortage(failure))
        patience_ms = u64_max(patience_ms, restart_patience_ms(search->user_path, false));
    /* A caller that waits for a set time loses nothing by giving gdrd all of it to come back. */
    if (is_absence(failure) && search->was_connected && deadline->wait_ends_at > now_ms())
        patience_ms = u64_max(patience_ms, deadline->wait_ends_at - now_ms());
    return u64_min(now_ms() + patience_ms, deadline->ends_at);
}

/* Gives the path that the result is about. */
static int connect_once(const Search *search, const char **ret_path, int *ret) {
    *ret_path = search->path;
    int r = socket_connect(search->path, ret);
    if (r >= 0 || r == -EAGAIN || !search->user_path)
        return r;
    int own = socket_connect(search->user_path, ret);
    if (own < 0 && own != -EAGAIN)
        return r;
    *ret_path = search->user_path;
    return own;
}

static int explain_failure(SocketRole role, const char *path, int failure, Error *error) {
    error_format_errno(error, failure, "reach gdrd at %s", path);
    if (errno_is_shortage(failure))
        return error_result(error);
    const char *remedy = "Start it ('systemctl start gdrd.socket', or 'gdrd --user &' without "
                         "root). In a container, mount /run/gdrd or set GDRD_SOCKET.";
    if (role == SOCKET_OPERATOR)
        remedy = "The operator socket is for root on the host. For a gdrd with paths of its own, "
                 "set GDRD_ADMIN_SOCKET.";
    else if (failure == -EACCES || failure == -EPERM)
        remedy = "Check the mode of the socket and its folder, and any SELinux or AppArmor rule.";
    else if (failure == -EAGAIN)
        remedy =
            "gdrd is taking no connections; look in its log (under systemd, journalctl -u gdrd).";
    else if (failure == -ENAMETOOLONG)
        remedy = "A socket's path can have at most 107 bytes.";
    return error_reword(error, ERROR_NO_DAEMON, remedy, "%s", error->message);
}

static int connect_patiently(const Search *search, Deadline *deadline, const char **ret_path,
                             int *ret, Error *error) {
    /* A full queue and an absent gdrd each have their own time, from when they are first seen. */
    uint64_t busy_until = 0;
    uint64_t absent_until = 0;
    for (;;) {
        int failure = connect_once(search, ret_path, ret);
        if (failure >= 0)
            return 0;
        uint64_t *until = failure == -EAGAIN ? &busy_until : &absent_until;
        if (*until == 0)
            *until = choose_end(search, failure, deadline);
        if (now_ms() >= *until) {
            if (failure == -EAGAIN && deadline_is_set(deadline))
                return error_set_silent(error, "it did not take the connection in time");
            return explain_failure(search->role, *ret_path, failure, error);
        }
        int r = deadline_poll(deadline, NULL, u64_min(*until, now_ms() + RETRY_MS), false, error);
        if (r < 0)
            return r;
    }
}

/* Later connections must reach the same socket after a chdir(). The path stays relative if the
 * absolute one would not fit in a socket address. */
static void append_absolute(Text *text, const char *path) {
    char folder[sizeof(((struct sockaddr_un *)NULL)->sun_path)];
    if (path[0] != '/' && getcwd(folder, sizeof folder) &&
        strlen(folder) + 1 + strlen(path) < sizeof folder)
        text_printf(text, "%s/", folder);
    text_append(text, path);
}

int daemon_connect(SocketRole role, const char *named_path, Deadline *deadline, Text *path,
                   int *ret, Error *error) {
    named_path = daemon_named_path(role, named_path);
    Search search = {.role = role, .path = string_or(named_path, socket_path_of_system(role))};
    AUTO_TEXT user_path = {0};
    if (!named_path) {
        socket_path_of_user(role, &user_path);
        if (socket_path_is_private(text_string(&user_path)))
            search.user_path = text_string(&user_path);
    }
    const char *chosen = NULL;
    int r = connect_patiently(&search, deadline, &chosen, ret, error);
    if (r < 0)
        return r;
    append_absolute(path, chosen);
    return 0;
}

int daemon_reconnect(SocketRole role, const char *path, Deadline *deadline, int *ret,
                     Error *error) {
    Search search = {.role = role, .path = path, .was_connected = true};
    const char *chosen = NULL;
    return connect_patiently(&search, deadline, &chosen, ret, error);
}

/* gdrd's process: its signals, its sockets, and the event loop from start to end. */
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/program/log.h"
#include "common/program/program.h"
#include "daemon/collect/probe_protocol.h"
#include "daemon/keeper/command_line.h"
#include "daemon/loop/closer.h"
#include "daemon/main/timers.h"

static const int watched_signals[] = {SIGTERM, SIGINT, SIGCHLD, SIGHUP};

/* Starts zeroed. */
typedef struct {
    Activation activation;
    Daemon daemon;
    Listener listeners[2]; /* By SocketRole. */
    NotifierWaiter readiness;
    Timers timers;
    struct event *signals[ARRAY_LENGTH(watched_signals)];
} Process;

static void process_release(Process *process) {
    notifier_waiter_cancel(&process->readiness);
    FOR_EACH_ELEMENT (listener, process->listeners)
        listener_close(listener);
    timers_stop(&process->timers);
    FOR_EACH_ELEMENT (event, process->signals)
        if (*event)
            event_free(*event);
    daemon_release(&process->daemon);
    activation_release(&process->activation);
    closer_drain();
    program_await_children();
}

static void on_signal(evutil_socket_t number, short what, void *context) {
    (void)what;
    Daemon *daemon = context;
    Error already_logged;
    if (number == SIGCHLD)
        helpers_reap();
    else if (number == SIGHUP)
        (void)live_config_reload(&daemon->config, NULL, &already_logged);
    else
        event_base_loopbreak(daemon->loop);
}

static int watch_signals(Process *process, Error *error) {
    Daemon *daemon = &process->daemon;
    for (size_t i = 0; i < ARRAY_LENGTH(watched_signals); i++) {
        process->signals[i] = evsignal_new(daemon->loop, watched_signals[i], on_signal, daemon);
        if (!process->signals[i] || event_add(process->signals[i], NULL) < 0)
            return error_set_errno(error, errno, "watch for signals");
    }
    return 0;
}

/* Every export takes at least one descriptor, and the usual soft limit is only 1024. */
static void raise_open_files_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static int choose_socket_path(const Arguments *arguments, SocketRole role, Text *path,
                              Error *error) {
    if (arguments->socket_paths[role] || !arguments->is_for_user) {
        text_append(path, string_or(arguments->socket_paths[role], socket_path_of_system(role)));
        return path->failed ? error_set_no_memory(error) : 0;
    }
    socket_path_of_user(role, path);
    AUTO_FREE char *folder = strdup(text_string(path));
    if (!folder || path->failed)
        return error_set_no_memory(error);
    if (mkdir(dirname(folder), 0700) < 0 && errno != EEXIST)
        return error_set_errno(error, errno, "make the folder %s", folder);
    if (!socket_path_is_private(path->data))
        return error_set(error, ERROR_SYSTEM, "Remove that folder, or set XDG_RUNTIME_DIR.",
                         "the folder of %s is not this user's alone", path->data);
    return 0;
}

static int bind_socket(Process *process, const Arguments *arguments, SocketRole role,
                       Error *error) {
    AUTO_TEXT path = {0};
    int r = choose_socket_path(arguments, role, &path, error);
    if (r < 0)
        return r;
    r = listener_bind(&process->listeners[role], &process->daemon.rpc, role, text_string(&path),
                      arguments->is_for_user, error);
    if (r < 0)
        return r;
    log_line(LOG_LEVEL_INFO, "listening on %s", text_string(&path));
    return 0;
}

static void start_accepting(NotifierWaiter *waiter) {
    Process *process = CONTAINER_OF(waiter, Process, readiness);
    FOR_EACH_ELEMENT (listener, process->listeners)
        listener_set_accepting(listener, true);
}

/* A gdrd that has inherited a store accepts no client until its manager has seen that it is ready.
 * During a handover, the store is the earlier gdrd's until then (keeper/handover.h). */
static void report_ready(Process *process) {
    Notifier *notifier = &process->daemon.notifier;
    notifier_report_ready(notifier);
    process->readiness.done = start_accepting;
    if (activation_find(&process->activation, LEDGER_NAME) >= 0 &&
        notifier_await(notifier, &process->readiness))
        FOR_EACH_ELEMENT (listener, process->listeners)
            listener_set_accepting(listener, false);
}

/* Both of these keep a file in the state folder, or else beside the operator socket. */
static void find_earlier_state(Process *process) {
    const Listener *admin = &process->listeners[SOCKET_OPERATOR];
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address - 1;
    if (admin->event)
        (void)getsockname(event_get_fd(admin->event), (struct sockaddr *)&address, &size);
    const char *socket_path = address.sun_path[0] != '\0' ? address.sun_path : NULL;
    const char *folder = getenv("STATE_DIRECTORY");
    generations_start(&process->daemon.store.generations, folder, socket_path);
    /* A private gdrd must not take the service's relay away from it. */
    if (!process->daemon.arguments->serves_stdin)
        relay_find(&process->daemon.broker.relay, folder, socket_path);
}

static int start_listening(Process *process, const Arguments *arguments, Error *error) {
    Daemon *daemon = &process->daemon;
    Listener *listeners = process->listeners;
    int r = activation_adopt(&process->activation, &daemon->rpc, listeners,
                             &daemon->broker.registry, error);
    if (r < 0)
        return r;
    /* If systemd passed any socket, gdrd binds another only when the command line names it. */
    bool is_activated = listeners[SOCKET_WORKLOAD].event || listeners[SOCKET_OPERATOR].event;
    for (SocketRole role = SOCKET_WORKLOAD; role <= SOCKET_OPERATOR; role++) {
        if (listeners[role].event || (is_activated && !arguments->socket_paths[role]))
            continue;
        r = bind_socket(process, arguments, role, error);
        if (r < 0)
            return r;
    }
    const char *system_path = socket_path_of_system(SOCKET_WORKLOAD);
    if (arguments->is_for_user && !arguments->socket_paths[SOCKET_WORKLOAD] &&
        access(system_path, F_OK) == 0)
        log_line(LOG_LEVEL_WARNING, "clients try %s first; set GDRD_SOCKET to send them here",
                 system_path);
    return timers_start(&process->timers, daemon, process->activation.watchdog_us, error);
}

static int serve_stdin(RpcServer *server, Error *error) {
    log_set_level(LOG_LEVEL_ERROR);
    int socket = program_take_socket();
    if (socket < 0)
        return error_set_invalid(error, "stdin", "Leave out --stdin.",
                                 "standard input is not a socket");
    evutil_make_socket_nonblocking(socket);
    server->ends_loop_with_peer = true;
    return rpc_server_add_peer(server, socket, SOCKET_OPERATOR, error);
}

static int run(const Arguments *arguments, Error *error) {
    AUTO(process_release) Process process = {0};
    Daemon *daemon = &process.daemon;
    /* A private gdrd must not speak for the service that gdrctl happens to run in. */
    if (arguments->serves_stdin)
        unsetenv("NOTIFY_SOCKET");
    int r = activation_receive(&process.activation, error);
    if (r < 0)
        return r;
    r = daemon_init(daemon, arguments, &process.activation, error);
    if (r < 0)
        return r;
    r = watch_signals(&process, error);
    if (r < 0)
        return r;
    r = arguments->serves_stdin ? serve_stdin(&daemon->rpc, error)
                                : start_listening(&process, arguments, error);
    if (r < 0)
        return r;
    find_earlier_state(&process);
    r = registry_finish_restoring(&daemon->broker.registry, error);
    if (r < 0)
        return r;
    /* The broker works without a scan, and a timer tries again. */
    if (scanner_start(&daemon->scanner, error) < 0)
        log_line(LOG_LEVEL_WARNING, "%s. %s", error->message, error->remedy);

    report_ready(&process);
    if (event_base_dispatch(daemon->loop) < 0)
        return error_set_errno(error, errno, "run the event loop");
    return 0;
}

/* The keeper inherits the ignored SIGPIPE and the raised limit on open files. */
/* A server lives with these faults, because it would be worse to have none. But it must not take
 * the place of one that is free of them. */
static int check_fit_to_replace(const Arguments *arguments, Error *error) {
    static const char *const helpers[] = {PROBE_PROGRAM, CHECKER_PROGRAM, COPIER_PROGRAM,
                                          RELAY_PROGRAM};
    char path[PATH_MAX];
    FOR_EACH_ELEMENT (helper, helpers) {
        int r = program_find(*helper, path, error);
        if (r < 0)
            return r;
    }
    const char *root = arguments->scan.root;
    if (root && access(root, R_OK) < 0)
        return error_set_errno(error, errno, "read the snapshot %s", root);
    AUTO_CONFIG config;
    config_init(&config);
    return config_load(&config, &arguments->config, error);
}

static int become_keeper(const Arguments *arguments, Error *error) {
    int r = arguments->replaces ? check_fit_to_replace(arguments, error) : 0;
    if (r < 0)
        return r;
    AUTO_TEXT workload_path = {0};
    AUTO_TEXT operator_path = {0};
    r = choose_socket_path(arguments, SOCKET_WORKLOAD, &workload_path, error);
    if (r < 0)
        return r;
    r = choose_socket_path(arguments, SOCKET_OPERATOR, &operator_path, error);
    if (r < 0)
        return r;
    AUTO_ARENA arena = {0};
    size_t option_count = arguments->server_option_count;
    const char **words = ARENA_NEW(&arena, const char *, KEEPER_ARG_SERVER + option_count + 2);
    words[0] = "gdrd-keeper";
    words[KEEPER_ARG_WORKLOAD_SOCKET] = text_string(&workload_path);
    words[KEEPER_ARG_OPERATOR_SOCKET] = text_string(&operator_path);
    words[KEEPER_ARG_AUDIENCE] = arguments->is_for_user ? "user" : "all";
    words[KEEPER_ARG_MODE] = arguments->replaces ? "replace" : "start";
    words[KEEPER_ARG_WATCHDOG_S] = arena_printf(&arena, "%u", arguments->watchdog_s);
    words[KEEPER_ARG_STATE_FILE] = string_or(arguments->state_file, "");
    words[KEEPER_ARG_SERVER] = program_command_path();
    for (size_t i = 0; i < option_count; i++)
        words[KEEPER_ARG_SERVER + 1 + i] = arguments->server_options[i];
    return program_become(words, error);
}

static int check_config(const Arguments *arguments, Error *error) {
    AUTO_CONFIG config;
    config_init(&config);
    int r = config_load(&config, &arguments->config, error);
    if (r < 0)
        return r;
    fputs(config.text, stdout);
    return 0;
}

static int run_command_line(int argc, char **argv, Error *error) {
    AUTO(arguments_release) Arguments arguments = {0};
    int r = arguments_parse(&arguments, argc, argv, error);
    if (r < 0)
        return r;
    if (arguments.is_answered)
        return 0;
    if (arguments.checks_config)
        return check_config(&arguments, error);
    signal(SIGPIPE, SIG_IGN);
    raise_open_files_limit();
    return arguments.keeps ? become_keeper(&arguments, error) : run(&arguments, error);
}

int main(int argc, char **argv) {
    Error error;
    if (run_command_line(argc, argv, &error) == 0)
        return 0;
    log_error(&error);
    return error.code == ERROR_INVALID_ARGUMENT ? 2 : 1;
}

#include "daemon/loop/helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/driver/shared_library.h"
#include "common/program/program.h"
#include "daemon/loop/closer.h"
#include "daemon/loop/helper_log.h"
#include "proto/varlink/socket_path.h"

#define MESSAGE_BYTES_MAX (32 * MIB)

struct Helper {
    LIST_ENTRY(Helper) link;
    pid_t pid; /* It is 0 once the process is reaped, since another may then get the number. */
    Stream stream;
    struct event *readable;
    struct event *deadline;
    HelperHandler *handler;
    void *context;
    bool *was_freed; /* Set while the handler runs, so that its caller learns of a helper_free(). */
};

static LIST_HEAD(, Helper) helpers;
static const char *driver_root;

void helpers_set_driver_root(const char *root) {
    driver_root = root;
}

void helpers_reap(void) {
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        Helper *helper;
        LIST_FOREACH (helper, &helpers, link)
            if (helper->pid == pid)
                helper->pid = 0;
    }
}

void helper_free(Helper *helper) {
    if (!helper)
        return;
    if (helper->was_freed)
        *helper->was_freed = true;
    if (helper->pid > 0)
        kill(helper->pid, SIGKILL);
    if (helper->readable)
        event_free(helper->readable);
    if (helper->deadline)
        event_free(helper->deadline);
    stream_close(&helper->stream);
    LIST_REMOVE(helper, link);
    free(helper);
}

/* A helper of another version may not understand this gdrd. */
static void report_problem(Helper *helper, const char *problem) {
    char explained[160];
    snprintf(explained, sizeof explained, "%s%s", problem,
             program_was_replaced() ? " (gdrd was upgraded while it ran, so restart it)" : "");
    helper->handler(helper->context, NULL, explained);
}

static void on_readable(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Helper *helper = context;
    /* Handle only what one read brings, so that clients are served in between. */
    do {
        AUTO_MESSAGE message = {0};
        Error error;
        int r = stream_receive(&helper->stream, &message, &error);
        if (r == -EAGAIN)
            return;
        if (r < 0) {
            report_problem(helper, r == -ENOMEM ? "sent more than gdrd had memory for"
                                                : "ended without an answer");
            return;
        }
        bool was_freed = false;
        helper->was_freed = &was_freed;
        helper->handler(helper->context, message.json, NULL);
        if (was_freed)
            return;
        helper->was_freed = NULL;
    } while (stream_has_whole_message(&helper->stream));
}

static void on_deadline(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    report_problem(context, "did not answer in time");
}

/* Takes `socket`. */
static int helper_new(struct event_base *loop, int socket, HelperHandler *handler, void *context,
                      Helper **ret, Error *error) {
    Helper *helper = calloc(1, sizeof *helper);
    if (!helper) {
        close(socket);
        return error_set_no_memory(error);
    }
    LIST_INSERT_HEAD(&helpers, helper, link);
    stream_init(&helper->stream, socket, MESSAGE_BYTES_MAX, closer_dispose);
    helper->handler = handler;
    helper->context = context;
    helper->readable = event_new(loop, socket, EV_READ | EV_PERSIST, on_readable, helper);
    helper->deadline = evtimer_new(loop, on_deadline, helper);
    if (!helper->readable || !helper->deadline || event_add(helper->readable, NULL) < 0) {
        helper_free(helper);
        return error_set_no_memory(error);
    }
    *ret = helper;
    return 0;
}

/* The helper gets a copy of the environment, because setenv() would race with gdrd's threads. */
static int start_program(const char *const *arguments, pid_t *ret_pid, int *ret_socket,
                         Error *error) {
    size_t count = 0;
    while (environ[count])
        count++;
    AUTO_FREE const char **environment = calloc(count + 2, sizeof *environment);
    AUTO_TEXT setting = {0};
    if (driver_root)
        text_printf(&setting, DRIVER_ROOT_VARIABLE "=%s", driver_root);
    if (!environment || setting.failed)
        return error_set_no_memory(error);
    size_t kept = 0;
    FOR_EACH (variable, environ, count)
        if (!string_after(*variable, DRIVER_ROOT_VARIABLE "="))
            environment[kept++] = *variable;
    environment[kept] = setting.data;
    ProgramSetup setup = {
        .arguments = arguments, .environment = environment, .error_fd = helper_log_fd()};
    return program_start_with(&setup, ret_pid, ret_socket, error);
}

int helper_spawn(struct event_base *loop, const char *const *arguments, HelperHandler *handler,
                 void *context, Helper **ret, Error *error) {
    pid_t pid;
    int socket;
    int r = start_program(arguments, &pid, &socket, error);
    if (r < 0)
        return r;
    r = helper_new(loop, socket, handler, context, ret, error);
    if (r < 0)
        return r;
    (*ret)->pid = pid;
    return 0;
}

int helper_connect(struct event_base *loop, const char *socket_path, HelperHandler *handler,
                   void *context, Helper **ret, Error *error) {
    int socket;
    int r = socket_connect(socket_path, &socket);
    if (r < 0)
        return error_set_errno(error, r, "connect to %s", socket_path);
    return helper_new(loop, socket, handler, context, ret, error);
}

int helper_send(Helper *helper, const Writer *message, const FdList *fds) {
    int r = stream_send(&helper->stream, message, fds);
    if (r < 0)
        return r;
    return stream_has_output(&helper->stream) ? -ENOBUFS : 0;
}

void helper_set_deadline(Helper *helper, uint64_t from_now_ms) {
    struct timeval delay = timeval_from_ms(from_now_ms);
    event_add(helper->deadline, &delay);
}

void helper_clear_deadline(Helper *helper) {
    event_del(helper->deadline);
}

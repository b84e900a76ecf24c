#include "client/gdrctl/child_task.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/io.h"

#define REAP_PATIENCE_MS 2000
#define REAP_STEP_US 2000

/* In a child, this is the pipe for its result. */
static int result_fd = -1;

_Noreturn void child_task_resume(ChildTask *task, const void *context, int write_end) {
    result_fd = write_end;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Some drivers print, which would spoil gdrctl's JSON or its text for a shell's eval. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    Writer result = {0};
    writer_begin_object(&result, NO_KEY);
    task(context, &result);
    writer_end_object(&result);
    if (result.text.failed || fd_write_all(write_end, result.text.data, result.text.length + 1) < 0)
        _exit(1);
    for (;;)
        pause();
}

int child_task_keep_pipe(void) {
    return fcntl(result_fd, F_SETFD, 0) < 0 ? negative_errno() : result_fd;
}

/* Only the system call itself can make the child the first process of a PID namespace. */
static pid_t fork_into(unsigned long namespaces) {
    return namespaces ? (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0) : fork();
}

static int read_result(int fd, uint64_t deadline, Text *result) {
    while (result->length == 0 || result->data[result->length - 1] != '\0') {
        struct pollfd wait = {.fd = fd, .events = POLLIN};
        if (poll(&wait, 1, poll_timeout(deadline)) == 0)
            return -ETIMEDOUT;
        /* A signal has interrupted the wait. */
        if (wait.revents == 0)
            continue;
        char block[4 * KIB];
        ssize_t size = read(fd, block, sizeof block);
        if (size == 0)
            return -ECHILD;
        if (size > 0)
            text_append_bytes(result, block, (size_t)size);
        if (result->failed)
            return -ENOMEM;
    }
    return 0;
}

/* A process that is stuck in a driver outlives even SIGKILL, so the wait for it has a limit. */
void child_task_end(const pid_t *child) {
    if (*child <= 0)
        return;
    kill(*child, SIGKILL);
    uint64_t deadline = now_ms() + REAP_PATIENCE_MS;
    while (waitpid(*child, NULL, WNOHANG) == 0 && now_ms() < deadline)
        usleep(REAP_STEP_US);
}

int child_task_start_in(unsigned long namespaces, ChildTask *task, const void *context,
                        unsigned timeout_s, pid_t *child, json_object **ret) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();
    AUTO_CLOSE int read_end = ends[0];
    AUTO_CLOSE int write_end = ends[1];
    /* Otherwise the child would inherit buffered output, and might print it again. */
    fflush(NULL);
    *child = fork_into(namespaces);
    if (*child < 0)
        return negative_errno();
    if (*child == 0)
        child_task_resume(task, context, write_end);
    fd_close(&write_end);

    AUTO_TEXT result = {0};
    int r = read_result(read_end, now_ms() + UINT64_C(1000) * timeout_s, &result);
    if (r < 0)
        return r;
    const char *problem = NULL;
    return object_parse(result.data, result.length - 1, ret, &problem);
}

int child_task_start(ChildTask *task, const void *context, unsigned timeout_s, pid_t *child,
                     json_object **ret) {
    return child_task_start_in(0, task, context, timeout_s, child, ret);
}

int child_task_run(ChildTask *task, const void *context, unsigned timeout_s, json_object **ret) {
    AUTO(child_task_end) pid_t child = 0;
    return child_task_start(task, context, timeout_s, &child, ret);
}

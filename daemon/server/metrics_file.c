#include "daemon/server/metrics_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/io.h"
#include "common/log.h"
#include "daemon/server/metrics.h"

/* node_exporter reads only *.prom, so it never sees half a file. */
static int replace_file(const char *path, const Text *content) {
    AUTO_TEXT draft = {0};
    text_printf(&draft, "%s.new", path);
    if (draft.failed || content->failed)
        return -ENOMEM;
    AUTO_CLOSE int fd =
        open(draft.data, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) < 0)
        return negative_errno();
    int r = fd_write_all(fd, content->data, content->length);
    return r == 0 && rename(draft.data, path) < 0 ? negative_errno() : r;
}

static void on_counted(CounterWaiter *waiter, const Entry *sampled) {
    Server *server = CONTAINER_OF(waiter, Server, metrics_file.waiter);
    const char *path = server->config.metrics_file;
    server->metrics_file.is_waiting = false;
    if (!path)
        return;
    AUTO_TEXT text = {0};
    metrics_write(server, sampled, &text);
    int failure = -replace_file(path, &text);
    if (failure != 0 && failure != server->metrics_file.failure)
        log_line(LOG_LEVEL_WARNING,
                 "cannot write %s: %s. Let gdrd's user write to that folder, and name it in "
                 "ReadWritePaths= of gdrd.service.",
                 path, strerror(failure));
    server->metrics_file.failure = failure;
}

void metrics_file_update(Server *server) {
    if (!server->config.metrics_file || server->metrics_file.is_waiting)
        return;
    server->metrics_file.waiter.done = on_counted;
    server->metrics_file.is_waiting =
        sampler_await_counters(&server->sampler, &server->metrics_file.waiter);
}

#include "client/preload/read_ahead.h"

#include <fcntl.h>

#include "client/preload/guest.h"
#include "client/preload/segments.h"
#include "common/clock.h"

/* Most tensors have no more segments than this. */
#define FIRST_FETCH_COUNT 8
/* Between two tensors, the allocator maps the first and reserves addresses for the second. */
#define PAUSE_US 2000

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    pid_t pid;
    int first_alias;
    FdList files;
} batch;
static uint64_t tensor_ended_at_us;
static uint64_t used_at_us;
static bool is_in_run;
static bool has_closer;

static uint64_t now_us(void) {
    return clock_microseconds(CLOCK_MONOTONIC);
}

static void close_batch(void) {
    FOR_EACH (fd, batch.files.fds, batch.files.count)
        fd_close(fd);
    batch.files.count = 0;
}

static void forget_batch(void) {
    if (pthread_mutex_trylock(&mutex) == 0)
        close_batch();
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    batch.files.count = 0;
    has_closer = false;
}
CALL_IN_FORKED_CHILD(forget_batch)

static void *close_batch_after_run(void *unused) {
    for (;;) {
        usleep(PAUSE_US);
        HOLD(mutex);
        if (now_us() - used_at_us < PAUSE_US)
            continue;
        close_batch();
        has_closer = false;
        return unused;
    }
}

void read_ahead_begin_tensor(void) {
    HOLD(mutex);
    is_in_run = now_us() - tensor_ended_at_us < PAUSE_US;
    if (!is_in_run)
        close_batch();
}

void read_ahead_end_tensor(void) {
    HOLD(mutex);
    tensor_ended_at_us = now_us();
    if (is_in_run && batch.files.count > 0 && !has_closer)
        has_closer = guest_start_thread(close_batch_after_run) == 0;
    if (!is_in_run || !has_closer)
        close_batch();
}

/* The segment stays, since the next tensor may begin in it. Earlier ones are not needed again. */
static int take_from_batch(pid_t pid, int alias) {
    size_t index = (unsigned)(alias - batch.first_alias);
    if (pid != batch.pid || index >= batch.files.count || batch.files.fds[index] < 0)
        return -ENOENT;
    FOR_EACH (fd, batch.files.fds, index)
        fd_close(fd);
    used_at_us = now_us();
    int fd = fcntl(batch.files.fds[index], F_DUPFD_CLOEXEC, 0);
    return fd >= 0 ? fd : negative_errno();
}

/* Returns how many to fetch, or 0 if `ret_fd` has the descriptor. */
static size_t look_in_batch(pid_t pid, int alias, int *ret_fd) {
    HOLD(mutex);
    *ret_fd = take_from_batch(pid, alias);
    if (*ret_fd >= 0)
        return 0;
    bool goes_on = is_in_run || alias - batch.first_alias == (int)batch.files.count;
    return u64_min(goes_on ? CHUNKS_PER_MESSAGE : FIRST_FETCH_COUNT,
                   (uint64_t)(INT32_MAX - alias) + 1);
}

int read_ahead_take(pid_t pid, int alias, Error *error) {
    int fd = -1;
    size_t count = look_in_batch(pid, alias, &fd);
    if (count == 0)
        return fd;
    FileName names[CHUNKS_PER_MESSAGE];
    for (size_t i = 0; i < count; i++)
        names[i] = segment_name(pid, alias + (int)i);
    FdList files = {0};
    int r = fetch_files(names, count, FETCH_NEEDED, &files, error);
    if (r < 0)
        return r;
    HOLD(mutex);
    close_batch();
    batch = (__typeof__(batch)){pid, alias, files};
    fd = take_from_batch(pid, alias);
    return fd >= 0 ? fd : error_set_errno(error, fd, "take the segment's descriptor");
}

#include "daemon/broker/closer.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "common/base.h"

/* Several, so that one stuck close does not keep withdrawn memory from being freed. */
#define THREAD_COUNT 4

static int queue[2] = {-1, -1};
static pthread_t threads[THREAD_COUNT];
static size_t thread_count;

static void *close_queued(void *unused) {
    (void)unused;
    for (int fd; read(queue[0], &fd, sizeof fd) == sizeof fd;)
        close(fd);
    return NULL;
}

int closer_start(void) {
    if (pipe2(queue, O_CLOEXEC) < 0 || fcntl(queue[1], F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int r = 0;
    while (r == 0 && thread_count < THREAD_COUNT) {
        r = pthread_create(&threads[thread_count], NULL, close_queued, NULL);
        thread_count += r == 0;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return -r;
}

void closer_stop(void) {
    fd_close(&queue[1]);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    while (thread_count > 0)
        pthread_timedjoin_np(threads[--thread_count], NULL, &deadline);
}

void closer_dispose(int fd) {
    /* With the queue full, waiting here is better than running out of descriptors. */
    if (fd >= 0 && write(queue[1], &fd, sizeof fd) != sizeof fd)
        close(fd);
}

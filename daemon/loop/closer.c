#include "daemon/loop/closer.h"

#include <fcntl.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "common/base.h"
#include "common/thread.h"

#define THREADS_MAX 256
#define IDLE_THREADS_KEPT 2
#define STACK_BYTES (256 * KIB)
#define UNWANTED_QUEUED_MAX 128
#define DRAIN_TIMEOUT_S 1

typedef enum {
    CLOSE_OURS,
    CLOSE_UNWANTED,
    CLOSE_AFTER_READING,
} CloseKind;

typedef struct QueuedFd {
    STAILQ_ENTRY(QueuedFd) link;
    int fd;
    CloseKind kind;
} QueuedFd;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t is_drained;
    STAILQ_HEAD(, QueuedFd) queue;
    size_t unwanted_count;
    uint64_t unwanted_total; /* This one is the event loop's, and needs no lock. */
    size_t thread_count;
    size_t closing_count; /* How many of the threads are inside close(). */
} closer = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .has_work = PTHREAD_COND_INITIALIZER,
            .is_drained = PTHREAD_COND_INITIALIZER,
            .queue = STAILQ_HEAD_INITIALIZER(closer.queue)};

static void *run_thread(void *unused);

/* Gets a thread that is not inside close() to look at the queue. The caller holds the lock. If no
 * thread can be started, the queue waits for the next attempt. */
static void wake_a_thread(void) {
    if (closer.thread_count > closer.closing_count) {
        pthread_cond_signal(&closer.has_work);
        return;
    }
    if (closer.thread_count == THREADS_MAX)
        return;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (thread_start(&thread, &attributes, run_thread, NULL) == 0)
        closer.thread_count++;
    pthread_attr_destroy(&attributes);
}

/* The caller holds the lock, which is released for the close() itself. */
static void close_first(void) {
    QueuedFd *first = STAILQ_FIRST(&closer.queue);
    STAILQ_REMOVE_HEAD(&closer.queue, link);
    closer.unwanted_count -= first->kind == CLOSE_UNWANTED;
    closer.closing_count++;
    if (!STAILQ_EMPTY(&closer.queue))
        wake_a_thread();
    pthread_mutex_unlock(&closer.lock);

    /* A read that has no room for descriptors makes the kernel close them. */
    char bytes[4096];
    while (first->kind == CLOSE_AFTER_READING && recv(first->fd, bytes, sizeof bytes, 0) > 0)
        explicit_bzero(bytes, sizeof bytes);
    /* SO_LINGER is the easiest way for a client to make a close slow, so turn it off. */
    (void)setsockopt(first->fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    close(first->fd);
    free(first);

    pthread_mutex_lock(&closer.lock);
    closer.closing_count--;
}

static void *run_thread(void *unused) {
    (void)unused;
    pthread_mutex_lock(&closer.lock);
    for (;;) {
        while (!STAILQ_EMPTY(&closer.queue))
            close_first();
        if (closer.closing_count == 0)
            pthread_cond_signal(&closer.is_drained);
        if (closer.thread_count - closer.closing_count > IDLE_THREADS_KEPT)
            break;
        pthread_cond_wait(&closer.has_work, &closer.lock);
    }
    closer.thread_count--;
    pthread_mutex_unlock(&closer.lock);
    return NULL;
}

static void enqueue(int fd, CloseKind kind) {
    if (fd < 0)
        return;
    QueuedFd *queued = malloc(sizeof *queued);
    if (!queued) {
        close(fd);
        return;
    }
    *queued = (QueuedFd){.fd = fd, .kind = kind};
    pthread_mutex_lock(&closer.lock);
    STAILQ_INSERT_TAIL(&closer.queue, queued, link);
    closer.unwanted_count += kind == CLOSE_UNWANTED;
    wake_a_thread();
    pthread_mutex_unlock(&closer.lock);
}

void closer_dispose(int fd) {
    enqueue(fd, CLOSE_OURS);
}

void closer_dispose_unwanted(int fd) {
    closer.unwanted_total++;
    enqueue(fd, CLOSE_UNWANTED);
}

uint64_t closer_unwanted_total(void) {
    return closer.unwanted_total;
}

void closer_discard_input(int socket) {
    enqueue(fcntl(socket, F_DUPFD_CLOEXEC, 3), CLOSE_AFTER_READING);
}

bool closer_is_behind(void) {
    pthread_mutex_lock(&closer.lock);
    /* When every thread is stuck, a pause would not help and might never end. */
    bool is_behind =
        closer.unwanted_count > UNWANTED_QUEUED_MAX && closer.closing_count < closer.thread_count;
    pthread_mutex_unlock(&closer.lock);
    return is_behind;
}

void closer_drain(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += DRAIN_TIMEOUT_S;
    pthread_mutex_lock(&closer.lock);
    while (!STAILQ_EMPTY(&closer.queue) || closer.closing_count > 0)
        if (pthread_cond_timedwait(&closer.is_drained, &closer.lock, &deadline) != 0)
            break;
    pthread_mutex_unlock(&closer.lock);
}

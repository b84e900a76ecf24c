#include "daemon/loop/task_thread.h"

#include <sys/eventfd.h>

#include "common/clock.h"
#include "common/thread.h"

#define STOP_PATIENCE_MS 1000

struct TaskThread {
    pthread_t id;
    bool is_started;
    int done_fd;
    struct event *done_event;

    pthread_mutex_t lock; /* It guards the rest. */
    pthread_cond_t has_work;
    FairQueue waiting;
    STAILQ_HEAD(, Task) ended;
    bool is_stopping;
};

/* The caller holds the lock. */
static void hand_back(TaskThread *thread, Task *task, bool has_run) {
    task->has_run = has_run;
    STAILQ_INSERT_TAIL(&thread->ended, task, link);
}

static Task *await_task(TaskThread *thread) {
    pthread_mutex_lock(&thread->lock);
    while (!thread->is_stopping && fair_queue_is_empty(&thread->waiting))
        pthread_cond_wait(&thread->has_work, &thread->lock);
    Turn *turn = fair_queue_pop(&thread->waiting);
    pthread_mutex_unlock(&thread->lock);
    return turn ? CONTAINER_OF(turn, Task, turn) : NULL;
}

static void *run_thread(void *context) {
    TaskThread *thread = context;
    for (Task *task; (task = await_task(thread));) {
        task->run(task);
        pthread_mutex_lock(&thread->lock);
        hand_back(thread, task, true);
        pthread_mutex_unlock(&thread->lock);
        eventfd_write(thread->done_fd, 1);
    }
    return NULL;
}

static bool finish_one_task(TaskThread *thread) {
    pthread_mutex_lock(&thread->lock);
    Task *task = STAILQ_FIRST(&thread->ended);
    if (task)
        STAILQ_REMOVE_HEAD(&thread->ended, link);
    pthread_mutex_unlock(&thread->lock);
    if (!task)
        return false;
    task->done(task, task->has_run);
    return true;
}

/* The eventfd counts like a semaphore, so the loop finishes one task and then looks at its other
 * events, however many tasks have ended. */
static void on_task_ended(evutil_socket_t fd, short what, void *thread) {
    (void)what;
    eventfd_t one;
    if (eventfd_read(fd, &one) == 0)
        finish_one_task(thread);
}

int task_thread_new(struct event_base *loop, TaskThread **ret, Error *error) {
    AUTO_CLOSE int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (fd < 0)
        return error_set_errno(error, errno, "make an eventfd");
    TaskThread *thread = malloc(sizeof *thread);
    if (!thread)
        return error_set_no_memory(error);
    *thread = (TaskThread){.done_fd = fd_move(&fd),
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .has_work = PTHREAD_COND_INITIALIZER};
    fair_queue_init(&thread->waiting);
    STAILQ_INIT(&thread->ended);
    thread->done_event =
        event_new(loop, thread->done_fd, EV_READ | EV_PERSIST, on_task_ended, thread);
    if (!thread->done_event || event_add(thread->done_event, NULL) < 0) {
        task_thread_free(thread);
        return error_set_no_memory(error);
    }
    *ret = thread;
    return 0;
}

void task_thread_free(TaskThread *thread) {
    task_thread_free_within(thread, STOP_PATIENCE_MS);
}

void task_thread_free_within(TaskThread *thread, uint64_t patience_ms) {
    if (!thread)
        return;
    pthread_mutex_lock(&thread->lock);
    thread->is_stopping = true;
    for (Turn *turn; (turn = fair_queue_pop(&thread->waiting));)
        hand_back(thread, CONTAINER_OF(turn, Task, turn), false);
    pthread_cond_signal(&thread->has_work);
    pthread_mutex_unlock(&thread->lock);

    uint64_t until_us = clock_microseconds(CLOCK_REALTIME) + 1000 * patience_ms;
    struct timespec deadline = {.tv_sec = (time_t)(until_us / 1000000),
                                .tv_nsec = (long)(until_us % 1000000 * 1000)};
    bool has_ended = !thread->is_started || pthread_timedjoin_np(thread->id, NULL, &deadline) == 0;
    while (finish_one_task(thread))
        continue;
    if (thread->done_event)
        event_free(thread->done_event);
    /* A thread that is stuck may yet wake up, so it keeps its memory until the process ends. */
    if (!has_ended)
        return;
    close(thread->done_fd);
    free(thread);
}

int task_thread_submit(TaskThread *thread, Task *task, const void *owner, Error *error) {
    if (!thread->is_started) {
        int r = thread_start(&thread->id, NULL, run_thread, thread);
        if (r < 0)
            return error_set_errno(error, r, "start a thread in gdrd");
        thread->is_started = true;
    }
    pthread_mutex_lock(&thread->lock);
    fair_queue_push(&thread->waiting, &task->turn, owner);
    pthread_mutex_unlock(&thread->lock);
    pthread_cond_signal(&thread->has_work);
    return 0;
}

void task_thread_cancel(TaskThread *thread, Task *task) {
    pthread_mutex_lock(&thread->lock);
    bool was_waiting = task->turn.queue != NULL;
    if (was_waiting) {
        fair_queue_remove(&task->turn);
        hand_back(thread, task, false);
    }
    pthread_mutex_unlock(&thread->lock);
    if (was_waiting)
        eventfd_write(thread->done_fd, 1);
}

#include "client/lib/channel/lifeline.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/queue.h>

#include "client/core/file_identity.h"

struct Lifeline {
    int fd; /* -1 in a child */
    FileIdentity identity;
    LIST_ENTRY(Lifeline) link;
};

/* fork() takes this, so that a child knows every descriptor that it has to close. */
static pthread_mutex_t fork_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Lifeline) lifelines;

static void hold_forks(void) {
    pthread_mutex_lock(&fork_mutex);
}

static void allow_forks(void) {
    pthread_mutex_unlock(&fork_mutex);
}

static void leave_lifelines_to_parent(void) {
    Lifeline *lifeline;
    LIST_FOREACH (lifeline, &lifelines, link)
        fd_close_if_same(&lifeline->fd, lifeline->identity);
    allow_forks();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(hold_forks, allow_forks, leave_lifelines_to_parent);
}

static struct flock lock_of(unsigned number) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

static int take(int memfd, unsigned number, Lifeline **ret, Error *error) {
    char path[48];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", memfd);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        error_format_errno(error, errno, "open %s, which a channel needs", path);
        if (error->system_errno != ENOENT)
            return error_result(error);
        return error_reword(error, error->code, "Mount a /proc for this process's PID namespace.",
                            "%s", error->message);
    }
    struct flock lock = lock_of(number);
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0) {
        if (errno == EAGAIN)
            return error_set(error, ERROR_NAME_TAKEN, "Wait until its holder has ended.",
                             "the lock is held already");
        return error_set_errno(error, errno, "lock the channel's memory");
    }
    AUTO_FREE Lifeline *lifeline = malloc(sizeof *lifeline);
    if (!lifeline || file_identity_read(fd, &lifeline->identity) < 0)
        return error_set_no_memory(error);
    lifeline->fd = fd_move(&fd);
    LIST_INSERT_HEAD(&lifelines, lifeline, link);
    *ret = MOVE(lifeline);
    return 0;
}

int lifeline_take(int memfd, unsigned number, Lifeline **ret, Error *error) {
    hold_forks();
    int r = take(memfd, number, ret, error);
    allow_forks();
    return r;
}

void lifeline_free(Lifeline *lifeline) {
    if (!lifeline)
        return;
    hold_forks();
    LIST_REMOVE(lifeline, link);
    fd_close_if_same(&lifeline->fd, lifeline->identity);
    allow_forks();
    free(lifeline);
}

int lifeline_is_held(int memfd, unsigned number, Error *error) {
    struct flock lock = lock_of(number);
    if (fcntl(memfd, F_OFD_GETLK, &lock) < 0)
        return error_set_errno(error, errno, "ask whether the channel's other end is alive");
    return lock.l_type != F_UNLCK;
}

#include "client/lib/channel/lifeline.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

/* This holds up another thread's fork() for the moment in which a lifeline has a descriptor. */
static pthread_mutex_t fork_mutex = PTHREAD_MUTEX_INITIALIZER;

static void hold_forks(void) {
    pthread_mutex_lock(&fork_mutex);
}

static void allow_forks(void) {
    pthread_mutex_unlock(&fork_mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(hold_forks, allow_forks, allow_forks);
}

static struct flock lock_of(unsigned number) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

static int take(int memfd, unsigned number, void **ret, Error *error) {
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
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return error_set_errno(error, errno, "map the channel's memory");
    if (madvise(mapping, 1, MADV_DONTFORK) < 0) {
        error_format_errno(error, errno, "keep the channel's lock from child processes");
        lifeline_drop(mapping);
        return error_result(error);
    }
    *ret = mapping;
    return 0;
}

int lifeline_take(int memfd, unsigned number, void **ret, Error *error) {
    hold_forks();
    int r = take(memfd, number, ret, error);
    allow_forks();
    return r;
}

void lifeline_drop(void *lifeline) {
    if (lifeline)
        munmap(lifeline, 1);
}

int lifeline_is_held(int memfd, unsigned number, Error *error) {
    struct flock lock = lock_of(number);
    if (fcntl(memfd, F_OFD_GETLK, &lock) < 0)
        return error_set_errno(error, errno, "ask whether the channel's other end is alive");
    return lock.l_type != F_UNLCK;
}

/* The calls of libc that the library intercepts, other than dlsym().
 *
 * Every part of a program comes through here, so each function only tells whether the call concerns
 * one of the mechanisms, with no lock or allocation, and otherwise passes it on. */
#include <stdarg.h>
#include <sys/mman.h>

#include "client/preload/callers.h"
#include "client/preload/counters.h"
#include "client/preload/event_handles.h"
#include "client/preload/next.h"
#include "client/preload/segments.h"

/* With 64-bit offsets switched on, the headers would turn the first name into the second. */
int hook_ftruncate(int fd, off_t size) __asm__("ftruncate");
int hook_ftruncate64(int fd, off_t size) __asm__("ftruncate64");

int hook_ftruncate(int fd, off_t size) {
    return counters_note_size(next_ftruncate(fd, size), fd, size);
}

int hook_ftruncate64(int fd, off_t size) {
    return counters_note_size(next_ftruncate64(fd, size), fd, size);
}

int shm_open(const char *name, int oflag, mode_t mode) {
    if (string_after(name, EVENT_FILE_PREFIX))
        return event_file_open(name, oflag, mode);
    if (string_after(name, TORCH_FILE_PREFIX))
        return counters_open(name, oflag, mode);
    return next_shm_open(name, oflag, mode);
}

int shm_unlink(const char *name) {
    if (string_after(name, EVENT_FILE_PREFIX))
        return event_file_unlink(name);
    if (string_after(name, TORCH_FILE_PREFIX))
        return counters_unlink(name);
    return next_shm_unlink(name);
}

RUNS_EARLY int close(int fd) {
    if (fd >= ALIAS_MIN && segment_close(fd))
        return 0;
    segment_note_close(fd);
    return next_close(fd);
}

/* Like libc's own, it takes six arguments whether or not the caller gave that many. */
RUNS_EARLY long syscall(long sysno, ...) {
    long arguments[SYSCALL_ARGUMENTS];
    va_list values;
    va_start(values, sysno);
    FOR_EACH_ELEMENT (argument, arguments)
        *argument = va_arg(values, long);
    va_end(values);
    if (sysno == SYSCALL_PIDFD_GETFD)
        return segment_get_fd((int)arguments[0], (int)arguments[1], (unsigned)arguments[2]);
    if (sysno == SYSCALL_PIDFD_OPEN &&
        caller_identify(__builtin_return_address(0)) == CALLER_ALLOCATOR)
        return segment_open_pidfd((pid_t)arguments[0], (unsigned)arguments[1]);
    return next_syscall(sysno, arguments);
}

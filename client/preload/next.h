/* The functions that a program would have called without this library: those of the next preload if
 * it has them, and otherwise libc's or the driver's.
 *
 * Allocators and sanitizers call dlsym(), syscall() and close() while they start, before any
 * constructor has run. Those three therefore work from the first moment, and allocate nothing. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* For what runs while a sanitizer starts, when the memory that its checks read is not yet mapped.
 */
#define RUNS_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

#define SYSCALL_ARGUMENTS 6

typedef void *Dlsym(void *handle, const char *name);

Dlsym *next_dlsym(void);
long next_syscall(long number, const long arguments[static SYSCALL_ARGUMENTS]);
int next_close(int fd);
int next_ftruncate(int fd, off_t size);
int next_ftruncate64(int fd, off_t size);
int next_shm_open(const char *name, int flags, mode_t mode);
int next_shm_unlink(const char *name);

/* Looks in the libraries that follow this one in the global scope. Like dlsym(), it leaves a
 * message for dlerror() if it finds nothing. */
void *next_in_global_scope(const char *name);
/* Looks in libcuda, wherever the program has loaded it. It never loads it, and leaves no message.
 */
void *driver_symbol(const char *name);

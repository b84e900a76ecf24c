/* PyTorch's expandable segments.
 *
 * Such memory consists of allocations of 2 or 20 MiB. To share a tensor, PyTorch exports each as a
 * descriptor, and sends its pid and the descriptors' numbers. The importer takes them with
 * pidfd_open() and pidfd_getfd(), which needs one PID namespace and the right to trace. Numbers are
 * also used again, so an old handle can give another tensor's memory.
 *
 * Here PyTorch's allocator gets an alias in place of each number. Aliases are above every real
 * descriptor. They count up from a random start, so a process never uses one twice, and two
 * processes with the same pid are unlikely to meet. The descriptor itself becomes an offer
 * (offers.h) that is named by the pid and the alias, until the allocator closes the alias.
 *
 * The importer's pidfd_getfd() of an alias first tries its own container. There the exporter has a
 * table from aliases to descriptors, in a memfd that is found through /proc, so that no gdrd is
 * needed. Otherwise it fetches the descriptor (read_ahead.h).
 *
 * Only the allocator (callers.h) is given aliases. Other code that exports a descriptor, such as
 * NCCL's, sends it over a socket and needs the real one. */
#pragma once

#include <sys/types.h>

#include "client/preload/fetch.h"

/* Aliases are the numbers from here to INT_MAX. The kernel allows no descriptor that high. */
#define ALIAS_MIN (1 << 30)
/* The memfd's name is this and the first alias, in hexadecimal. At the place of each alias, it
 * holds an int: one more than the descriptor, or 0 once that is closed. */
#define ALIAS_TABLE_PREFIX "gdrshare-segments."

typedef struct {
    int fd;
    int first_alias;
} AliasTable;

/* Returns a negative errno if the table has no such alias, and -ESTALE if it has been closed. */
int alias_table_look_up(const AliasTable *table, int alias);
FileName segment_name(pid_t pid, int alias);

/* segment_exports.c */

typedef CudaResult ExportAllocation(void *shareable, CudaHandle handle, int type,
                                    unsigned long long flags);

/* `caller` is the return address of the intercepted call. */
CudaResult segment_export(ExportAllocation *next, const void *caller, void *shareable,
                          CudaHandle handle, int type, unsigned long long flags);
/* Returns false if the number is no alias of this process. */
bool segment_close(int alias);
/* Returns a duplicate of the descriptor behind one of this process's aliases, and otherwise fails
 * as alias_table_look_up() does. */
int segment_open_own(int alias);

/* segment_imports.c */

/* These two stand in for the system calls, and set errno as those do. The first is only for the
 * allocator. The second passes on any call that concerns neither such a pidfd nor an alias. */
int segment_open_pidfd(pid_t pid, unsigned flags);
int segment_get_fd(int pidfd, int number, unsigned flags);
/* Call this before any descriptor is closed. For any but the pidfd it only reads a variable. */
void segment_note_close(int fd);

/* Linux has the same numbers on every architecture, but older headers lack them. */
#define SYSCALL_PIDFD_OPEN 434
#define SYSCALL_PIDFD_GETFD 438

/* Tells whether a file descriptor that the library kept between calls is still the library's.
 *
 * A process that daemonizes closes every descriptor that it inherited, and its next files get the
 * same numbers. To use or close such a number would harm a file of the application. So the library
 * notes which file it opened, and compares before it acts. Sockets and memfds each have an inode
 * of their own. */
#pragma once

#include <sys/stat.h>

#include "common/base.h"

typedef struct {
    dev_t device;
    ino_t inode;
} FileIdentity;

static inline int file_identity_read(int fd, FileIdentity *ret) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return negative_errno();
    *ret = (FileIdentity){.device = status.st_dev, .inode = status.st_ino};
    return 0;
}

static inline bool fd_has_identity(int fd, FileIdentity identity) {
    FileIdentity found = {0};
    return file_identity_read(fd, &found) == 0 && found.device == identity.device &&
           found.inode == identity.inode;
}

/* Closes `*fd` unless the program has closed it already, and may have reused its number. Either
 * way it leaves -1. */
static inline void fd_close_if_same(int *fd, FileIdentity identity) {
    if (*fd >= 0 && fd_has_identity(*fd, identity))
        fd_close(fd);
    *fd = -1;
}

/* Whether this process is in the kernel's first namespaces, whose inode numbers are fixed. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

static inline bool is_in_namespace(const char *link, ino_t inode) {
    struct stat status;
    return stat(link, &status) == 0 && status.st_ino == inode;
}

static inline bool is_in_host_pid_namespace(void) {
    return is_in_namespace("/proc/self/ns/pid", 0xeffffffc);
}

static inline bool is_in_host_user_namespace(void) {
    return is_in_namespace("/proc/self/ns/user", 0xeffffffd);
}

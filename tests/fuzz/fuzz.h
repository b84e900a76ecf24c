/* What the libFuzzer targets share. test_fuzz.py seeds and runs them. */
#pragma once

#include <sys/mman.h>

#include "common/io.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool condition) {
    if (!condition)
        abort();
}

/* With a NUL after it, and no room to spare, so that a read past the end is caught. */
static inline char *copy_of(const void *data, size_t size) {
    char *copy = malloc(size + 1);
    require(copy);
    memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

static inline int file_of(const void *data, size_t size) {
    int fd = memfd_create("input", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(fd >= 0 && fd_write_all(fd, data, size) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    return fd;
}

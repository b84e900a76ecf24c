/* Whole reads and writes. */
#pragma once

#include "common/text.h"

int fd_write_all(int fd, const void *bytes, size_t size);
/* Reads until `size` bytes or the end, and returns how many came. */
ssize_t fd_read_full(int fd, void *bytes, size_t size);
/* Appends all that is left in `fd`. Past `limit` bytes it stops with -EFBIG. */
int fd_read_all(int fd, size_t limit, Text *content);
int file_read_all(const char *path, size_t limit, Text *content);
/* Keeps the CPU until `fd` has input, for that long at most. Waking an idle CPU takes tens of
 * microseconds, which shows in a short copy. */
void fd_spin_for_input(int fd, uint64_t microseconds);

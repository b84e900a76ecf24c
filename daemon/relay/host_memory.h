/* Host memory that a rank shares with the relay: its queues, and the shadows of its host buffers.
 *
 * The kernel charges a page to whoever touches it first, and a rank can keep its memfd after it has
 * left. If the relay ever filled a hole, a tenant could thus make gdrd pay for any amount of
 * memory. So the rank must have written every page, and the relay seals the memfd so that no hole
 * can be punched later. The seals also rule out the SIGBUS of a file that has shrunk. */
#pragma once

#include "common/error.h"

/* Whether `fd` is a file in memory, whose close() cannot block. */
bool is_file_in_memory(int fd);
/* Borrows `fd`, which the rank must have mapped already. munmap() undoes it. */
int host_memory_map(int fd, uint64_t size, void **ret, Error *error);

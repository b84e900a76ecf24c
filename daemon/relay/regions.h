/* The memory that one rank has registered with the relay.
 *
 * A region is a whole allocation on the rank's GPU, or a memfd (host_memory.h). The relay maps it
 * and closes the descriptor. The driver or the kernel confirms the size, so a range within a region
 * is always memory that the rank itself has handed over. */
#pragma once

#include "daemon/relay/gpus.h"

/* Starts zeroed, except for `gpu`. */
typedef struct {
    const Gpu *gpu;
    uint64_t writers; /* a bit for each other device that has access to all of the GPU regions */
    uint64_t host_bytes;
    Region items[RELAY_REGIONS_MAX];
} Regions;

/* Borrows `fd`, and gives the region's number. */
int regions_add(Regions *regions, int fd, uint64_t size, bool is_host, uint64_t *ret, Error *error);
/* Returns once the memory is unmapped. It ignores a number that is not in use. */
void regions_remove(Regions *regions, uint64_t number);
/* Lets another GPU write into the regions, including those to come. */
int regions_admit_writer(Regions *regions, const Gpu *writer, Error *error);
/* The rank must have no link left. */
void regions_release(Regions *regions);

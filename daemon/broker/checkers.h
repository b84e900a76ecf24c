/* The checker processes, one for each GPU in use, which confirm exports with the driver. */
#pragma once

#include "daemon/broker/export.h"

typedef struct Checker Checker;
typedef struct Check Check;

/* Lives in its caller, and borrows the chunks until it is done or cancelled. */
struct Check {
    const ChunkList *chunks;
    void (*done)(Check *check, const Error *failure); /* never called from checkers_submit() */

    Checker *checker;
    size_t confirmed;
    TAILQ_ENTRY(Check) link;
};

typedef struct {
    struct event_base *loop;
    LIST_HEAD(, Checker) all;
    size_t count;
} Checkers;

void checkers_release(Checkers *checkers);
/* Starts the GPU's checker, so that its cuInit is done by the time it is needed. */
int checkers_warm(Checkers *checkers, const GpuUuid *gpu, Error *error);
int checkers_submit(Checkers *checkers, const GpuUuid *gpu, Check *check, Error *error);
void check_cancel(Check *check);

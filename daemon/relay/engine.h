/* An engine is a thread that carries the messages which the ranks of one GPU send.
 *
 * It polls its links and takes one piece at a time, with workloads taking turns. A direct piece is
 * one copy on the GPU's outbound stream. A staged piece is copied to pinned host memory on that
 * stream, and from there on the inbound stream of the receiver's GPU. Several pieces are under way
 * at once, so both PCIe links work all the time. After a copy, the stream writes the piece's number
 * to host memory, where the engine polls it. No stream ever waits for another, so nothing on a GPU
 * can hang on the relay's account.
 *
 * An engine that has had nothing to do for some milliseconds sleeps until a sender rings its
 * doorbell. If the driver fails or a copy never ends, the engine ends the whole relay, because CUDA
 * cannot be used after a fault. That is how the ranks learn of it.
 *
 * Only the main thread calls these functions. It changes what engines read, which is their links
 * and the ranks' regions, only while they are paused. It frees such things only once they have
 * drained. */
#pragma once

#include "common/driver/cuda_driver.h"
#include "daemon/loop/fair_queue.h"
#include "daemon/relay/link.h"

/* The devices of the relay are numbered below this. */
#define ENGINES_MAX 64

typedef struct Engine Engine;

/* A link as its sender's engine serves it. The caller sets the first three members. */
typedef struct Lane {
    Link link;
    Engine *target;       /* that of the receiver's GPU */
    const void *workload; /* whose turns it takes */
    Turn turn;
    LIST_ENTRY(Lane) entry;
} Lane;

/* `context` is borrowed, and becomes the calling thread's. */
int engine_start(const Cuda *cuda, CudaDevice device, CudaContext *context, Engine **ret,
                 Error *error);
/* No lane may start or end at the engine any more. It accepts NULL. */
void engine_stop(Engine *engine);
/* Makes the engine wake up whenever the eventfd is written to. */
int engine_watch_doorbell(Engine *engine, int doorbell, Error *error);
void engine_forget_doorbell(Engine *engine, int doorbell);

/* Between these two calls, no engine takes a new piece. */
void engines_pause(void);
void engines_resume(void);
/* These two need the engines to be paused. */
void engine_add_lane(Engine *engine, Lane *lane);
void lane_remove(Lane *lane);
/* Waits for the pieces that have been taken so far. */
void engines_drain(void);
/* Whether an engine has finished none of the pieces that were under way at the previous call. */
bool engines_have_stalled(void);

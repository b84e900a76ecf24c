/* The relay's GPUs, and the route from each to each.
 *
 * The relay sees all of the node's GPUs, but has a context and an engine only on those that ranks
 * are using. The first link from one GPU to another holds a trial (common/driver/copy_trial.h),
 * whose outcome lasts while both GPUs have ranks. An operator who chooses direct copies overrules
 * the trial's timing, but not its check that the bytes arrive. */
#pragma once

#include "common/driver/copy_trial.h"
#include "daemon/relay/engine.h"
#include "daemon/workers/worker.h"

typedef struct {
    bool is_direct;
    char reason[320]; /* a clause for people, or empty if no link has taken the route */
} Route;

typedef struct {
    const Worker *worker;
    CudaDevice device;
    GpuUuidText uuid;
    size_t rank_count;
    Engine *engine;             /* NULL while it has no rank */
    Route tried[ENGINES_MAX];   /* to each device, by trial */
    Route in_use[ENGINES_MAX];  /* to each device, as the latest link took it */
    bool delivers[ENGINES_MAX]; /* to each device: direct copies have been seen to arrive */
} Gpu;

/* Starts zeroed. */
typedef struct {
    Worker worker;
    Gpu *items; /* by device */
    char *uuids[ENGINES_MAX];
} Gpus;

/* Starts CUDA with the GPUs of these UUIDs, or with all if `count` is 0. */
int gpus_start(Gpus *gpus, char **uuids, int count, Error *error);
int gpus_find(const Gpus *gpus, const char *uuid, Gpu **ret, Error *error);
/* Writes the routes between the GPUs in use, as the elements of an array. */
void gpus_write_routes(const Gpus *gpus, Writer *writer);

/* The first rank starts the GPU's engine, and the last stops it. */
int gpu_add_rank(Gpu *gpu, Error *error);
void gpus_remove_rank(Gpus *gpus, Gpu *gpu);
/* `choice` is a RouteChoice of formats/relay.varlink. */
int gpu_choose_route(Gpu *from, const Gpu *to, const char *choice, const Route **ret, Error *error);
/* Returns "device", "peer" or "host". */
const char *route_path(const Route *route, const Gpu *from, const Gpu *to);

#include "daemon/relay/gpus.h"

#include <stdio.h>

#include "proto/formats/relay.h"

int gpus_start(Gpus *gpus, char **uuids, int count, Error *error) {
    Worker *worker = &gpus->worker;
    *worker = (Worker){.gpu_uuids = uuids, .gpu_count = count};
    int r = worker_start_cuda(worker, error);
    worker->gpu_uuids = gpus->uuids;
    worker->gpu_count = 0;
    if (r < 0)
        return r;
    gpus->items = calloc(ENGINES_MAX, sizeof(Gpu));
    if (!gpus->items)
        return error_set_no_memory(error);
    GpuUuid uuid = {0};
    for (CudaDevice device = 0;
         device < ENGINES_MAX && worker->cuda.cuDeviceGetUuid_v2(uuid.bytes, device) == CUDA_OK;
         device++) {
        Gpu *gpu = &gpus->items[worker->gpu_count++];
        gpu->worker = worker;
        gpu->device = device;
        gpu->uuid = gpu_uuid_format(&uuid);
        gpus->uuids[device] = gpu->uuid.text;
    }
    return 0;
}

int gpus_find(const Gpus *gpus, const char *uuid, Gpu **ret, Error *error) {
    FOR_EACH (gpu, gpus->items, gpus->worker.gpu_count)
        if (string_equal(gpu->uuid.text, uuid)) {
            *ret = gpu;
            return 0;
        }
    return error_set(error, ERROR_COPY_REFUSED,
                     "Check the UUID against 'gdrctl topo', and that gdrd may open the GPU.",
                     "gdrd's relay sees no such GPU as %s", uuid);
}

const char *route_path(const Route *route, const Gpu *from, const Gpu *to) {
    if (!route->is_direct)
        return VALUE_PATH_HOST;
    return from == to ? VALUE_PATH_DEVICE : VALUE_PATH_PEER;
}

void gpus_write_routes(const Gpus *gpus, Writer *writer) {
    FOR_EACH (from, gpus->items, gpus->worker.gpu_count)
        FOR_EACH (to, gpus->items, gpus->worker.gpu_count) {
            const Route *route = &from->in_use[to->device];
            if (!from->engine || !to->engine || route->reason[0] == '\0')
                continue;
            writer_begin_object(writer, NO_KEY);
            writer_string(writer, FIELD_FROM, from->uuid.text);
            writer_string(writer, FIELD_TO, to->uuid.text);
            writer_string(writer, FIELD_PATH, route_path(route, from, to));
            writer_string(writer, FIELD_REASON, route->reason);
            writer_end_object(writer);
        }
}

int gpu_add_rank(Gpu *gpu, Error *error) {
    const Cuda *cuda = &gpu->worker->cuda;
    if (gpu->rank_count == 0) {
        CudaContext *context = NULL;
        int r = worker_retain_context(gpu->worker, gpu->device, "run the job without the plugin",
                                      &context, error);
        if (r < 0)
            return r;
        r = engine_start(cuda, gpu->device, context, &gpu->engine, error);
        if (r < 0) {
            cuda->cuDevicePrimaryCtxRelease_v2(gpu->device);
            return r;
        }
    }
    gpu->rank_count++;
    return 0;
}

void gpus_remove_rank(Gpus *gpus, Gpu *gpu) {
    if (--gpu->rank_count > 0)
        return;
    /* A trial can fail because this job has filled the GPU, which should not bind the next job. */
    FOR_EACH (other, gpus->items, gpus->worker.gpu_count)
        gpu->tried[other->device] = other->tried[gpu->device] = (Route){0};
    engine_stop(MOVE(gpu->engine));
    gpu->worker->cuda.cuCtxSetCurrent(NULL);
    gpu->worker->cuda.cuDevicePrimaryCtxRelease_v2(gpu->device);
}

/* If the trial cannot be held, for want of memory for example, the host's route is the safe one. */
static Route try_route(const Gpu *from, const Gpu *to) {
    CopyTrial trial;
    Error error;
    int r = copy_trial_run(&from->worker->cuda, from->device, to->device, &trial, &error);
    Route route = {.is_direct = r == 0 && trial.verdict == COPY_TRIAL_PASSED};
    snprintf(route.reason, sizeof route.reason, "%s%.250s",
             r == 0 ? "" : "the trial failed: ", r == 0 ? trial.finding : error.message);
    return route;
}

static int check_delivery(Gpu *from, const Gpu *to, Error *error) {
    if (from->delivers[to->device])
        return 0;
    CopyTrial trial;
    int r = copy_trial_run_untimed(&from->worker->cuda, from->device, to->device, &trial, error);
    if (r < 0)
        return r;
    if (trial.verdict != COPY_TRIAL_PASSED)
        return error_set(
            error, ERROR_COPY_REFUSED, "Ask the operator to set RelayRoute = auto.",
            "gdrd's configuration has RelayRoute = direct, which does not work from %s to %s: %s",
            from->uuid.text, to->uuid.text, trial.finding);
    from->delivers[to->device] = true;
    return 0;
}

int gpu_choose_route(Gpu *from, const Gpu *to, const char *choice, const Route **ret,
                     Error *error) {
    Route *route = &from->in_use[to->device];
    bool must_be_direct = string_equal(choice, VALUE_ROUTE_CHOICE_DIRECT);
    int r = must_be_direct ? check_delivery(from, to, error) : 0;
    if (r < 0)
        return r;
    if (must_be_direct || string_equal(choice, VALUE_ROUTE_CHOICE_HOST)) {
        route->is_direct = must_be_direct;
        snprintf(route->reason, sizeof route->reason, "gdrd's configuration has RelayRoute = %s",
                 choice);
    } else {
        Route *tried = &from->tried[to->device];
        if (tried->reason[0] == '\0')
            *tried = try_route(from, to);
        *route = *tried;
    }
    *ret = route;
    return 0;
}

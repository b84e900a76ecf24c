/* What the checker and the copier have in common. The relay shares their use of the driver.
 *
 * gdrd never loads CUDA, because a driver call can block for seconds or for ever. It starts a
 * worker process instead, with the UUIDs of one or two GPUs as its arguments and a socket as its
 * standard input. The worker drops its privilege, makes only those GPUs visible to CUDA, and then
 * answers one request at a time until gdrd closes the socket. proto/formats/worker.varlink
 * describes the requests. A worker keeps no timers: gdrd ends it when it is idle or misses a
 * deadline. */
#pragma once

#include "common/driver/cuda_driver.h"
#include "proto/types/gpu_uuid.h"
#include "proto/varlink/stream.h"

#define WORKER_GPUS_MAX 2

typedef struct {
    Cuda cuda;
    char **gpu_uuids; /* as text; the index of each is its CudaDevice */
    int gpu_count;
} Worker;

/* Carries out one request, and writes the parameters of its reply. */
typedef int WorkerHandler(const Worker *worker, const Message *request, Writer *reply,
                          Error *error);

/* Runs a worker and returns its exit status. If CUDA does not start, the worker stays, and answers
 * every request with `failure_code` and "cannot <job>: <cause>", so that the client learns why. */
int worker_main(int argc, char **argv, WorkerHandler *handler, ErrorCode failure_code,
                const char *job);

/* Drops all privilege, and starts CUDA with only the worker's GPUs, or with all if it has none. */
int worker_start_cuda(Worker *worker, Error *error);
/* Retains the GPU's primary context, unless that would lock a tenant out. `alternative` tells a
 * client that is refused how to do without, and follows "or" in the remedy. */
int worker_retain_context(const Worker *worker, CudaDevice device, const char *alternative,
                          CudaContext **ret, Error *error);

/* Maps one chunk at `address`, as worker_map_chunks() does. It borrows `fd`. */
int worker_map_chunk(const Worker *worker, CudaDevice device, int fd, uint64_t size,
                     CudaAddress address, Error *error);
/* Maps the request's chunks one after another at `*address`, which must be reserved, and advances
 * `*address` past each. After a failure it is the end of what the caller has to unmap. This
 * confirms that each chunk is memory of `device`. It also confirms each size, because the driver
 * maps an allocation only as a whole. */
int worker_map_chunks(const Worker *worker, CudaDevice device, const Message *request,
                      CudaAddress *address, Error *error);
/* Reports that the driver rejected a size that the client claimed. */
int worker_refuse_size(const Worker *worker, uint64_t size, CudaResult result, Error *error);

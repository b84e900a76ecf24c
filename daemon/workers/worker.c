#include "daemon/workers/worker.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "common/io.h"
#include "common/program/arena.h"
#include "common/program/log.h"
#include "common/program/privilege.h"
#include "common/program/program.h"
#include "proto/formats/worker.h"
#include "proto/varlink/error_reply.h"

/* Requests tend to come in runs, so a worker busy-waits this long for the next before it sleeps. */
#define NEXT_REQUEST_SPIN_US 300

static bool has_expected_gpu(const Worker *worker, int ordinal) {
    GpuUuid wanted;
    GpuUuid found = {0};
    CudaDevice device = 0;
    return gpu_uuid_parse(worker->gpu_uuids[ordinal], &wanted) == 0 &&
           worker->cuda.cuDeviceGet(&device, ordinal) == CUDA_OK && device == ordinal &&
           worker->cuda.cuDeviceGetUuid_v2(found.bytes, device) == CUDA_OK &&
           gpu_uuid_equal(&found, &wanted);
}

static int refuse_gpu(const Worker *worker, int ordinal, Error *error) {
    return error_set(error, ERROR_NO_SUCH_GPU,
                     "Check the UUID against 'gdrctl topo', and that gdrd may open the GPU.",
                     "gdrd sees no such GPU as %s", worker->gpu_uuids[ordinal]);
}

/* This fixes the GPUs' ordinals. It is also the only way to choose a MIG instance, since a process
 * can use only one instance of a GPU. */
static void set_visible_devices(const Worker *worker) {
    if (worker->gpu_count == 0) {
        unsetenv("CUDA_VISIBLE_DEVICES");
        return;
    }
    AUTO_TEXT list = {0};
    FOR_EACH (uuid, worker->gpu_uuids, worker->gpu_count) {
        text_separate(&list, ",");
        text_append(&list, *uuid);
    }
    memory_require(!list.failed && setenv("CUDA_VISIBLE_DEVICES", text_string(&list), 1) == 0);
}

int worker_start_cuda(Worker *worker, Error *error) {
    set_visible_devices(worker);
    int r = privilege_drop();
    if (r < 0)
        return error_set_errno(error, r, "give up privileges");
    r = cuda_load(&worker->cuda, SEARCH_DRIVER_ROOTS, error);
    if (r < 0)
        return r;
    r = cuda_initialize(&worker->cuda, error);
    /* CUDA sees no device at all if the first UUID is wrong. The usual remedy for that names
     * CUDA_VISIBLE_DEVICES, which would mislead the client. */
    if (r < 0 && error->code == ERROR_NO_SUCH_GPU && worker->gpu_count > 0)
        return refuse_gpu(worker, 0, error);
    if (r < 0)
        return r;
    for (int ordinal = 0; ordinal < worker->gpu_count; ordinal++)
        if (!has_expected_gpu(worker, ordinal))
            return refuse_gpu(worker, ordinal, error);
    return 0;
}

static void serve(Stream *stream, const Worker *worker, WorkerHandler *handler,
                  const Error *start_failure) {
    AUTO_WRITER reply = {0};
    Message request = {0};
    Error error;
    while (stream_receive(stream, &request, &error) == 0) {
        writer_begin_reply(&reply, NULL);
        int r = start_failure ? -EIO : handler(worker, &request, &reply, &error);
        /* Close the request's fds before replying. They keep the GPU memory alive, and a client
         * that withdraws the export right after the reply expects it to be freed. */
        message_release(&request);
        if (r < 0)
            error_reply_write(&reply, start_failure ? start_failure : &error);
        else
            writer_end_message(&reply);
        if (stream_send(stream, &reply, NULL) < 0)
            return;
        if (!string_equal(getenv("GDRD_SPIN"), "0"))
            fd_spin_for_input(stream->fd, NEXT_REQUEST_SPIN_US);
    }
}

int worker_main(int argc, char **argv, WorkerHandler *handler, ErrorCode failure_code,
                const char *job) {
    Worker worker = {.gpu_uuids = argv + 1, .gpu_count = argc - 1};
    bool has_gpus = worker.gpu_count > 0 && worker.gpu_count <= WORKER_GPUS_MAX;
    int socket = has_gpus ? program_take_socket() : -EINVAL;
    if (socket < 0) {
        log_line(LOG_LEVEL_ERROR, "gdrd runs this helper by itself; try 'gdrctl status'");
        return 2;
    }
    /* A worker that is stuck in the driver would not notice that gdrd has gone. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    AUTO(stream_close) Stream stream;
    stream_init(&stream, socket, REQUEST_BYTES_MAX, NULL);
    Error error;
    bool has_started = worker_start_cuda(&worker, &error) == 0;
    if (!has_started)
        error_format(&error, failure_code, error.remedy, "cannot %s: %s", job, error.message);
    serve(&stream, &worker, handler, has_started ? NULL : &error);
    return 0;
}

int worker_retain_context(const Worker *worker, CudaDevice device, const char *alternative,
                          CudaContext **ret, Error *error) {
    const Cuda *cuda = &worker->cuda;
    const char *name = worker->gpu_uuids[device];
    char remedy[sizeof error->remedy];
    /* Any compute mode but the default allows one context at most. The worker's would either fail
     * or lock the GPU's own tenant out. */
    if (cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_COMPUTE_MODE)) {
        snprintf(remedy, sizeof remedy, "Ask the operator to run 'nvidia-smi -c DEFAULT', or %s.",
                 alternative);
        return error_set(error, ERROR_COPY_REFUSED, remedy,
                         "%s is in exclusive-process or prohibited mode, and a copy needs a "
                         "context of gdrd's on it",
                         name);
    }
    CudaContext *context = NULL;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(&context, device);
    if (result == CUDA_OUT_OF_MEMORY) {
        snprintf(remedy, sizeof remedy, "Leave about 600 MiB free on it, or %s.", alternative);
        return error_set(error, ERROR_COPY_REFUSED, remedy,
                         "%s is too full for the CUDA context that a copy needs", name);
    }
    if (result != CUDA_OK) {
        cuda_format_error(cuda, result, "make a context for copies", error);
        error->code = ERROR_COPY_FAILED;
        return error_result(error);
    }
    *ret = context;
    return 0;
}

static bool is_on_device(const Cuda *cuda, CudaHandle handle, CudaDevice device) {
    CudaAllocationProperties properties = {0};
    return cuda->cuMemGetAllocationPropertiesFromHandle(&properties, handle) == CUDA_OK &&
           properties.location.type == CUDA_LOCATION_DEVICE && properties.location.id == device;
}

static int refuse_location(const Worker *worker, CudaDevice device, Error *error) {
    return error_set(error, ERROR_FALSE_CLAIM, "Name the GPU on which the memory was allocated.",
                     "a chunk is not memory of %s", worker->gpu_uuids[device]);
}

int worker_map_chunk(const Worker *worker, CudaDevice device, int fd, uint64_t size,
                     CudaAddress address, Error *error) {
    const Cuda *cuda = &worker->cuda;
    CudaHandle handle = 0;
    CudaResult result = cuda_import_fd(cuda, fd, &handle);
    /* This result means that the fd is GPU memory, but of a GPU that this process cannot use. */
    if (result == CUDA_INVALID_DEVICE)
        return refuse_location(worker, device, error);
    if (result != CUDA_OK)
        return error_set(error, ERROR_BAD_DESCRIPTOR,
                         "Send the descriptor that cuMemExportToShareableHandle() returns.",
                         "the driver does not take a chunk's descriptor for GPU memory (%s)",
                         cuda_result_name(cuda, result));
    if (!is_on_device(cuda, handle, device)) {
        cuda->cuMemRelease(handle);
        return refuse_location(worker, device, error);
    }
    result = cuda->cuMemMap(address, size, 0, handle, 0);
    /* The mapping keeps the memory alive without the handle. */
    cuda->cuMemRelease(handle);
    if (result != CUDA_OK)
        return worker_refuse_size(worker, size, result, error);
    return 0;
}

int worker_refuse_size(const Worker *worker, uint64_t size, CudaResult result, Error *error) {
    return error_set(error, ERROR_FALSE_CLAIM, "Give the size that cuMemCreate() was given.",
                     "the driver does not confirm a size of %" PRIu64 " bytes (%s)", size,
                     cuda_result_name(&worker->cuda, result));
}

int worker_map_chunks(const Worker *worker, CudaDevice device, const Message *request,
                      CudaAddress *address, Error *error) {
    json_object *sizes = field(request->json, FIELD_SIZES);
    if (array_length(sizes) != request->fds.count)
        return error_set(error, ERROR_SYSTEM, "Restart gdrd after upgrading it.",
                         "a helper does not understand gdrd's request");
    for (size_t i = 0; i < request->fds.count; i++) {
        uint64_t size = 0;
        value_uint(json_object_array_get_idx(sizes, i), &size);
        int r = worker_map_chunk(worker, device, request->fds.fds[i], size, *address, error);
        if (r < 0)
            return r;
        *address += size;
    }
    return 0;
}

/* gdrd-checker GPU: confirms with the driver that descriptors are memory of that GPU, of the sizes
 * claimed. It makes no context. A request is {"sizes": [...]}, with one descriptor for each. */
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/cuda_driver.h"
#include "common/log.h"
#include "common/privilege.h"
#include "common/program.h"
#include "proto/error_reply.h"
#include "proto/gpu_uuid.h"
#include "proto/stream.h"

typedef struct {
    Cuda cuda;
    CudaDevice device;
    const char *name;
} CheckedGpu;

static int start_cuda(CheckedGpu *gpu, const GpuUuid *wanted, Error *error) {
    /* A process can use only one MIG instance of a GPU, so it has to be chosen here. */
    setenv("CUDA_VISIBLE_DEVICES", gpu->name, 1);
    int r = privilege_drop();
    if (r < 0)
        return error_set_errno(error, r, "give up privileges");
    r = cuda_load(&gpu->cuda, SEARCH_DRIVER_ROOTS, error);
    if (r == 0)
        r = cuda_initialize(&gpu->cuda, error);
    if (r < 0 && error->code != ERROR_NO_SUCH_GPU)
        return r;

    GpuUuid found = {0};
    if (r < 0 || gpu->cuda.cuDeviceGet(&gpu->device, 0) != CUDA_OK ||
        gpu->cuda.cuDeviceGetUuid_v2(found.bytes, gpu->device) != CUDA_OK ||
        !gpu_uuid_equal(&found, wanted))
        return error_set(error, ERROR_NO_SUCH_GPU,
                         "Check the UUID against 'gdrctl topo', and that gdrd may open the GPU.",
                         "gdrd sees no such GPU");
    return 0;
}

/* The driver maps an imported allocation only whole, which makes mapping a test of its size. */
static CudaResult try_to_map(const Cuda *cuda, CudaHandle handle, size_t size) {
    CudaAddress address = 0;
    CudaResult result = cuda->cuMemAddressReserve(&address, size, 0, 0, 0);
    if (result != CUDA_OK)
        return result;
    result = cuda->cuMemMap(address, size, 0, handle, 0);
    if (result == CUDA_OK)
        cuda->cuMemUnmap(address, size);
    cuda->cuMemAddressFree(address, size);
    return result;
}

static int refuse_other_gpu(const CheckedGpu *gpu, Error *error) {
    return error_set(error, ERROR_FALSE_CLAIM, "Name the GPU on which the memory was allocated.",
                     "a chunk is not memory of %s", gpu->name);
}

static int check_handle(const CheckedGpu *gpu, CudaHandle handle, uint64_t size, Error *error) {
    const Cuda *cuda = &gpu->cuda;
    CudaAllocationProperties properties = {0};
    if (cuda->cuMemGetAllocationPropertiesFromHandle(&properties, handle) != CUDA_OK ||
        properties.location.type != CUDA_LOCATION_DEVICE || properties.location.id != gpu->device)
        return refuse_other_gpu(gpu, error);
    CudaResult result = try_to_map(cuda, handle, size);
    if (result != CUDA_OK)
        return error_set(error, ERROR_FALSE_CLAIM, "Give the size that cuMemCreate() was given.",
                         "the driver does not confirm that a chunk has %" PRIu64 " bytes (%s)",
                         size, cuda_result_name(cuda, result));
    return 0;
}

static int check_chunk(const CheckedGpu *gpu, int fd, uint64_t size, Error *error) {
    CudaHandle handle = 0;
    CudaResult result = cuda_import_fd(&gpu->cuda, fd, &handle);
    if (result == CUDA_INVALID_DEVICE)
        return refuse_other_gpu(gpu, error);
    if (result != CUDA_OK)
        return error_set(error, ERROR_BAD_DESCRIPTOR,
                         "Send the descriptor that cuMemExportToShareableHandle() returns.",
                         "the driver does not take a chunk's descriptor for GPU memory (%s)",
                         cuda_result_name(&gpu->cuda, result));
    int r = check_handle(gpu, handle, size, error);
    gpu->cuda.cuMemRelease(handle);
    return r;
}

static int check_request(const CheckedGpu *gpu, const Message *request, Error *error) {
    json_object *sizes = field(request->json, "sizes");
    if (array_length(sizes) != request->fds.count)
        return error_set(error, ERROR_CHECK_FAILED, "Restart gdrd after upgrading it.",
                         "the checker does not understand gdrd's request");
    int r = 0;
    for (size_t i = 0; r == 0 && i < request->fds.count; i++) {
        uint64_t size = 0;
        value_uint(json_object_array_get_idx(sizes, i), &size);
        r = check_chunk(gpu, request->fds.fds[i], size, error);
    }
    return r;
}

static void serve(Stream *stream, CheckedGpu *gpu, const GpuUuid *uuid) {
    Error error;
    int started = start_cuda(gpu, uuid, &error);
    if (started < 0)
        error_format(&error, ERROR_CHECK_FAILED, error.remedy, "cannot confirm an export on %s: %s",
                     gpu->name, error.message);

    AUTO_WRITER reply = {0};
    Message request = {0};
    Error unused;
    while (stream_receive(stream, &request, &unused) == 0) {
        int r = started < 0 ? started : check_request(gpu, &request, &error);
        /* Before the answer, so that a withdrawal right after it frees the memory. */
        message_release(&request);
        if (r < 0) {
            error_reply_write(&reply, &error);
        } else {
            writer_begin_reply(&reply, NULL);
            writer_end_message(&reply);
        }
        if (stream_send(stream, &reply, NULL) < 0)
            return;
    }
}

int main(int argc, char **argv) {
    GpuUuid uuid;
    int socket = argc == 2 && gpu_uuid_parse(argv[1], &uuid) == 0 ? program_take_socket() : -EINVAL;
    if (socket < 0) {
        log_line(LOG_LEVEL_ERROR, "gdrd runs this helper by itself; try 'gdrctl status'");
        return 2;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    AUTO(stream_close) Stream stream;
    stream_init(&stream, socket, REQUEST_BYTES_MAX, NULL);
    CheckedGpu gpu = {.name = argv[1]};
    serve(&stream, &gpu, &uuid);
    return 0;
}

/* Copies ranges of files into a buffer.
 *
 * A GPU takes bytes at the speed of its link only from pinned memory, and pinning a file's own
 * pages takes longer than copying them. So a loader reads a range piece by piece into a ring of
 * pinned slots, and queues a copy of each piece on a stream of its own. While the GPU fetches one
 * slot, the next is being read. An event for each slot tells when it may be filled again.
 *
 * One thread reads the page cache at a small part of the link's speed. The library starts no
 * threads, so it is the caller who runs several loaders at once. They share only the buffer's
 * addresses, and need no lock. */
#include <inttypes.h>

#include "client/lib/memory/buffer.h"

/* With smaller slots the loaders queue for the driver's lock, which every copy takes. Much larger
 * ones no longer fit a core's own cache, and reading into them is bound by the main memory. */
#define SLOT_BYTES MIB
#define SLOT_COUNT 2

struct gdrclient_loader {
    gdrclient_buffer *buffer;
    CudaContext *context; /* the primary one; it and the rest are NULL for host memory */
    void *stream;
    char *slots;
    CudaEvent *emptied[SLOT_COUNT];
};

static CudaResult create_ring(gdrclient_loader *loader) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    CudaResult result = cuda->cuStreamCreate(&loader->stream, CUDA_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < SLOT_COUNT && result == CUDA_OK; i++)
        result = cuda->cuEventCreate(&loader->emptied[i], CUDA_EVENT_DISABLE_TIMING);
    if (result != CUDA_OK)
        return result;
    return cuda->cuMemHostAlloc((void **)&loader->slots, SLOT_COUNT * SLOT_BYTES, 0);
}

static void destroy_ring(gdrclient_loader *loader) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    if (loader->slots)
        cuda->cuMemFreeHost(loader->slots);
    for (size_t i = 0; i < SLOT_COUNT && loader->emptied[i]; i++)
        cuda->cuEventDestroy_v2(loader->emptied[i]);
    if (loader->stream)
        cuda->cuStreamDestroy_v2(loader->stream);
}

static int prepare_gpu(gdrclient_loader *loader, Error *error) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    CudaContext *context = NULL;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(&context, loader->buffer->gpu.device);
    if (result == CUDA_OK) {
        loader->context = context;
        result = cuda->cuCtxPushCurrent_v2(context);
    }
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "make a CUDA context", error);
    result = create_ring(loader);
    cuda->cuCtxPopCurrent_v2(&context);
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "pin memory for a loader", error);
}

static void release_gpu(gdrclient_loader *loader) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    if (cuda->cuCtxPushCurrent_v2(loader->context) == CUDA_OK) {
        destroy_ring(loader);
        cuda->cuCtxPopCurrent_v2(&loader->context);
    }
    cuda->cuDevicePrimaryCtxRelease_v2(loader->buffer->gpu.device);
}

void gdrclient_loader_free(gdrclient_loader *loader) {
    if (!loader)
        return;
    /* CUDA does not survive fork(), so a child leaves the driver's objects alone. */
    if (loader->context && loader->buffer->pid == getpid())
        release_gpu(loader);
    gdrclient_release(loader->buffer);
    free(loader);
}

static int loader_new(gdrclient_buffer *buffer, gdrclient_loader **ret, Error *error) {
    gdrclient_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return error_set_no_memory(error);
    loader->buffer = buffer;
    atomic_fetch_add(&buffer->loan_count, 1);
    int r = buffer->device == GDRCLIENT_HOST ? 0 : prepare_gpu(loader, error);
    if (r < 0) {
        gdrclient_loader_free(loader);
        return r;
    }
    *ret = loader;
    return 0;
}

int gdrclient_loader_new(gdrclient_buffer *buffer, gdrclient_loader **ret,
                         gdrclient_error **ret_error) {
    if (!buffer || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    return error_deliver(loader_new(buffer, ret, &error), &error, ret_error);
}

static int read_range(int fd, uint64_t file_offset, char *to, size_t size, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, to + done, size - done, (off_t)(file_offset + done));
        if (count < 0 && errno != EINTR)
            return error_set_errno(error, errno, "read the file");
        if (count == 0)
            return error_set_invalid(error, "size", "Give a range that lies within the file.",
                                     "the file ends before byte %" PRIu64, file_offset + done);
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

static int queue_pieces(gdrclient_loader *loader, int fd, uint64_t file_offset, CudaAddress to,
                        size_t size, Error *error) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    CudaResult result = CUDA_OK;
    for (size_t done = 0; done < size && result == CUDA_OK; done += SLOT_BYTES) {
        size_t number = done / SLOT_BYTES % SLOT_COUNT;
        size_t piece = u64_min(SLOT_BYTES, size - done);
        char *slot = loader->slots + number * SLOT_BYTES;
        result = cuda->cuEventSynchronize(loader->emptied[number]);
        if (result != CUDA_OK)
            break;
        int r = read_range(fd, file_offset + done, slot, piece, error);
        if (r < 0)
            return r;
        result = cuda->cuMemcpyHtoDAsync_v2(to + done, slot, piece, loader->stream);
        if (result == CUDA_OK)
            result = cuda->cuEventRecord(loader->emptied[number], loader->stream);
    }
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "copy to the GPU", error);
}

static int copy_to_gpu(gdrclient_loader *loader, int fd, uint64_t file_offset, CudaAddress to,
                       size_t size, Error *error) {
    const Cuda *cuda = loader->buffer->gpu.cuda;
    CudaContext *context = loader->context;
    CudaResult result = cuda->cuCtxPushCurrent_v2(context);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "use the CUDA context", error);
    int r = queue_pieces(loader, fd, file_offset, to, size, error);
    /* Even after a failure no copy may be left running, since the caller may unmap the buffer. */
    result = cuda->cuStreamSynchronize(loader->stream);
    cuda->cuCtxPopCurrent_v2(&context);
    if (r == 0 && result != CUDA_OK)
        return cuda_set_error(cuda, result, "copy to the GPU", error);
    return r;
}

static int loader_copy(gdrclient_loader *loader, int fd, uint64_t file_offset, size_t buffer_offset,
                       size_t size, Error *error) {
    gdrclient_buffer *buffer = loader->buffer;
    int r = buffer_check_range(buffer, buffer_offset, size, "the buffer", error);
    if (r < 0)
        return r;
    r = buffer_check_access(buffer, true, error);
    if (r < 0)
        return r;
    char *to = (char *)gdrclient_buffer_address(buffer) + buffer_offset;
    if (buffer->device == GDRCLIENT_HOST)
        return read_range(fd, file_offset, to, size, error);
    return copy_to_gpu(loader, fd, file_offset, (uintptr_t)to, size, error);
}

int gdrclient_loader_copy(gdrclient_loader *loader, int fd, uint64_t file_offset,
                          size_t buffer_offset, size_t size, gdrclient_error **ret_error) {
    if (!loader)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = loader_copy(loader, fd, file_offset, buffer_offset, size, &error);
    return error_deliver(r, &error, ret_error);
}

#include "client/lib/memory/ordering.h"

#include <sys/mman.h>

typedef CudaResult Wait(const Cuda *cuda, void *stream);

void *stream_from_caller(void *stream) {
    if (stream == GDRCLIENT_NO_STREAM)
        return NULL;
    return stream ? stream : (void *)CUDA_STREAM_LEGACY;
}

static CudaResult synchronize_context(const Cuda *cuda, void *stream) {
    (void)stream;
    return cuda->cuCtxSynchronize();
}

/* cuCtxSynchronize() invalidates every capture in the context, whatever the mode, and the driver
 * cannot be asked whether there is one. But unpinning host memory also waits for all of the
 * context's work, since any of it might use that memory, and it leaves captures alone. Should the
 * page not be pinned, safety comes before the capture. */
static CudaResult drain_context(const Cuda *cuda, void *stream) {
    size_t size = (size_t)getpagesize();
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return synchronize_context(cuda, stream);
    CudaResult result = cuda->cuMemHostRegister_v2(page, size, 0);
    if (result == CUDA_OK)
        result = cuda->cuMemHostUnregister(page);
    munmap(page, size);
    return result == CUDA_OK ? result : synchronize_context(cuda, stream);
}

/* Asking first leaves the stream's capture valid, which a refused wait would not. */
static CudaResult synchronize_stream(const Cuda *cuda, void *stream) {
    int status = CUDA_CAPTURE_STATUS_NONE;
    CudaResult result = cuda->cuStreamIsCapturing(stream, &status);
    if (result == CUDA_CAPTURE_IMPLICIT || status != CUDA_CAPTURE_STATUS_NONE)
        return CUDA_CAPTURE_UNSUPPORTED;
    return result == CUDA_OK ? cuda->cuStreamSynchronize(stream) : result;
}

static CudaResult wait_relaxed(const Cuda *cuda, Wait *wait, void *stream) {
    int mode = CUDA_CAPTURE_MODE_RELAXED;
    CudaResult result = cuda->cuThreadExchangeStreamCaptureMode(&mode);
    if (result != CUDA_OK)
        return result;
    result = wait(cuda, stream);
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    return result;
}

static CudaResult wait_in_primary_context(const Cuda *cuda, CudaDevice device, Wait *wait,
                                          void *stream) {
    unsigned flags = 0;
    int is_active = 0;
    CudaContext *context = NULL;
    /* An inactive context has no work, and retaining it would create it, which takes half a GiB of
     * GPU memory. */
    CudaResult result = cuda->cuDevicePrimaryCtxGetState(device, &flags, &is_active);
    if (result != CUDA_OK || !is_active)
        return result;
    result = cuda->cuDevicePrimaryCtxRetain(&context, device);
    if (result != CUDA_OK)
        return result;
    result = cuda->cuCtxPushCurrent_v2(context);
    if (result == CUDA_OK) {
        result = wait_relaxed(cuda, wait, stream);
        cuda->cuCtxPopCurrent_v2(&context);
    }
    cuda->cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

/* The handle of a default stream does not say whose it is. It is taken for that of the current
 * context, unless the thread has none or that is on another device than the buffer. */
static CudaResult wait_for_stream(const Cuda *cuda, CudaDevice device, void *stream) {
    bool is_for_host = device == GDRCLIENT_HOST;
    if (stream == GDRCLIENT_ALL_STREAMS)
        return is_for_host ? CUDA_OK : wait_in_primary_context(cuda, device, drain_context, NULL);
    CudaDevice current = 0;
    if ((uintptr_t)stream > CUDA_STREAM_PER_THREAD ||
        (cuda->cuCtxGetDevice(&current) == CUDA_OK && (is_for_host || current == device)))
        return wait_relaxed(cuda, synchronize_stream, stream);
    return wait_in_primary_context(cuda, is_for_host ? 0 : device, synchronize_stream, stream);
}

int stream_wait(const Cuda *cuda, CudaDevice device, void *stream, Error *error) {
    CudaResult result = wait_for_stream(cuda, device, stream);
    /* A process that has not started CUDA has no work that touches its host memory. */
    if (result == CUDA_OK || (device == GDRCLIENT_HOST && result == CUDA_NOT_INITIALIZED))
        return 0;
    if (result == CUDA_CAPTURE_UNSUPPORTED)
        return error_set_invalid(error, "stream", "Make this call before or after the capture.",
                                 "cannot wait for a stream while it is being captured");
    return cuda_set_error(cuda, result, "wait for the GPU", error);
}

int device_synchronize(const Cuda *cuda, CudaDevice device, Error *error) {
    CudaResult result = wait_in_primary_context(cuda, device, synchronize_context, NULL);
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "wait for the GPU", error);
}

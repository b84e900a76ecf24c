#include "client/lib/channel/stream_marks.h"

/* The driver's own wait for an event would keep a core busy for as long as the stream's work takes,
 * and an event that it could sleep on costs an interrupt for each message. */
#define EVENT_POLL_US 200

typedef struct {
    CudaEvent *event;
    void *stream;    /* on which the event was last recorded */
    bool is_pending; /* it has been recorded, and not yet seen to be complete */
} Mark;

struct StreamMarks {
    const Cuda *cuda;
    CudaDevice device;
    CudaContext *context;
    char *host; /* NULL unless it is pinned */
    CudaAddress address;
    size_t count;
    Mark items[];
};

/* Within this scope the primary context is current, and asking after a stream or an event does not
 * spoil a graph that is being captured on another stream. */
typedef struct {
    const Cuda *cuda;
    CudaResult result; /* of entering */
    int capture_mode;
} Scope;

static Scope scope_enter(const StreamMarks *marks) {
    Scope scope = {.cuda = marks->cuda, .capture_mode = CUDA_CAPTURE_MODE_RELAXED};
    scope.result = marks->cuda->cuCtxPushCurrent_v2(marks->context);
    if (scope.result == CUDA_OK)
        marks->cuda->cuThreadExchangeStreamCaptureMode(&scope.capture_mode);
    return scope;
}

static void scope_leave(Scope *scope) {
    if (scope->result != CUDA_OK)
        return;
    CudaContext *context = NULL;
    scope->cuda->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    scope->cuda->cuCtxPopCurrent_v2(&context);
}

static CudaResult prepare(StreamMarks *marks, void *host, size_t size) {
    const Cuda *cuda = marks->cuda;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(&marks->context, marks->device);
    if (result != CUDA_OK)
        return result;
    AUTO(scope_leave) Scope scope = scope_enter(marks);
    if (scope.result != CUDA_OK)
        return scope.result;
    result = cuda->cuMemHostRegister_v2(host, size, CUDA_HOST_DEVICE_MAP);
    if (result != CUDA_OK)
        return result;
    marks->host = host;
    FOR_EACH (mark, marks->items, marks->count) {
        result = cuda->cuEventCreate(&mark->event, CUDA_EVENT_DISABLE_TIMING);
        if (result != CUDA_OK)
            return result;
    }
    return cuda->cuMemHostGetDevicePointer_v2(&marks->address, host, 0);
}

int stream_marks_new(const gdrclient_buffer *buffer, void *host, size_t size, size_t count,
                     StreamMarks **ret, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    if (!cuda->cuStreamWriteValue32_v2)
        return error_set(error, ERROR_NOT_SHAREABLE,
                         "Upgrade the driver to 515 or later, or put the channel in host memory.",
                         "this driver's streams cannot signal to another process");
    StreamMarks *marks = calloc(1, sizeof *marks + count * sizeof(Mark));
    if (!marks)
        return error_set_no_memory(error);
    marks->cuda = cuda;
    marks->device = buffer->gpu.device;
    marks->count = count;
    CudaResult result = prepare(marks, host, size);
    if (result != CUDA_OK) {
        stream_marks_free(marks);
        return cuda_set_error(cuda, result, "let the GPU write to the channel's header", error);
    }
    *ret = marks;
    return 0;
}

static void release_in_context(StreamMarks *marks) {
    AUTO(scope_leave) Scope scope = scope_enter(marks);
    if (scope.result != CUDA_OK)
        return;
    FOR_EACH (mark, marks->items, marks->count)
        if (mark->event)
            marks->cuda->cuEventDestroy_v2(mark->event);
    if (marks->host)
        marks->cuda->cuMemHostUnregister(marks->host);
}

void stream_marks_free(StreamMarks *marks) {
    if (!marks)
        return;
    if (marks->context) {
        Error ignored;
        (void)stream_marks_wait(marks, &ignored);
        release_in_context(marks);
        marks->cuda->cuDevicePrimaryCtxRelease_v2(marks->device);
    }
    free(marks);
}

static int check_stream(const StreamMarks *marks, void *stream, Error *error) {
    const Cuda *cuda = marks->cuda;
    int status = CUDA_CAPTURE_STATUS_NONE;
    CudaResult result = cuda->cuStreamIsCapturing(stream, &status);
    if (result == CUDA_CAPTURE_IMPLICIT || status != CUDA_CAPTURE_STATUS_NONE)
        return error_set_invalid(error, "stream",
                                 "Capture only the work on the slot, and make this call after "
                                 "each launch of the graph.",
                                 "a channel's calls cannot be captured in a CUDA graph");
    CudaContext *context = NULL;
    if (result == CUDA_OK)
        result = cuda->cuStreamGetCtx(stream, &context);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "use the stream", error);
    if (context != marks->context)
        return error_set_invalid(error, "stream",
                                 "Give a stream of the primary context of the channel's device.",
                                 "the stream belongs to another CUDA context");
    return 0;
}

/* Returns CUDA_OK if new work on the stream would have nothing to wait for. A blocking stream also
 * follows the legacy stream, which the driver's answer leaves out, so it never counts as idle. */
static CudaResult query_stream(const Cuda *cuda, void *stream) {
    if ((uintptr_t)stream > CUDA_STREAM_LEGACY) {
        unsigned flags = 0;
        if (cuda->cuStreamGetFlags(stream, &flags) != CUDA_OK ||
            !(flags & CUDA_STREAM_NON_BLOCKING))
            return CUDA_NOT_READY;
    }
    return cuda->cuStreamQuery(stream);
}

static CudaResult set_on_stream(StreamMarks *marks, Mark *mark, _Atomic(uint32_t) *word,
                                uint32_t value, void *stream) {
    const Cuda *cuda = marks->cuda;
    /* A write by the GPU would take it away from the other process's context for a while. */
    CudaResult result = query_stream(cuda, stream);
    if (result == CUDA_OK)
        atomic_store(word, value);
    if (result != CUDA_NOT_READY)
        return result;

    /* The event must go on covering the word's earlier write, whatever the other process claims. */
    if (mark->is_pending && mark->stream != stream) {
        result = cuda->cuStreamWaitEvent(stream, mark->event, 0);
        if (result != CUDA_OK)
            return result;
    }
    CudaAddress address = marks->address + (size_t)((char *)word - marks->host);
    result = cuda->cuStreamWriteValue32_v2(stream, address, value, 0);
    if (result != CUDA_OK)
        return result;
    mark->stream = stream;
    mark->is_pending = true;
    return cuda->cuEventRecord(mark->event, stream);
}

int stream_marks_set(StreamMarks *marks, size_t index, _Atomic(uint32_t) *word, uint32_t value,
                     void *stream, Error *error) {
    AUTO(scope_leave) Scope scope = scope_enter(marks);
    if (scope.result != CUDA_OK)
        return cuda_set_error(marks->cuda, scope.result, "use the CUDA context", error);
    int r = check_stream(marks, stream, error);
    if (r < 0)
        return r;
    CudaResult result = set_on_stream(marks, &marks->items[index], word, value, stream);
    if (result != CUDA_OK)
        return cuda_set_error(marks->cuda, result, "hand the slot over on the stream", error);
    return 0;
}

/* Returns CUDA_NOT_READY while any write is pending. */
static CudaResult query(StreamMarks *marks) {
    AUTO(scope_leave) Scope scope = scope_enter(marks);
    if (scope.result != CUDA_OK)
        return scope.result;
    FOR_EACH (mark, marks->items, marks->count) {
        CudaResult result = mark->is_pending ? marks->cuda->cuEventQuery(mark->event) : CUDA_OK;
        if (result != CUDA_OK)
            return result;
        mark->is_pending = false;
    }
    return CUDA_OK;
}

static int describe(const StreamMarks *marks, CudaResult result, Error *error) {
    if (result == CUDA_OK || result == CUDA_NOT_READY)
        return 0;
    return error_set(error, ERROR_DRIVER_FAILED,
                     "Find the kernel or copy that failed, for example with compute-sanitizer. "
                     "This process cannot use the GPU again.",
                     "the work before a slot's handover has failed (CUDA error %d, %s)", result,
                     cuda_result_name(marks->cuda, result));
}

int stream_marks_check(StreamMarks *marks, Error *error) {
    return describe(marks, query(marks), error);
}

int stream_marks_wait(StreamMarks *marks, Error *error) {
    CudaResult result;
    while ((result = query(marks)) == CUDA_NOT_READY)
        usleep(EVENT_POLL_US);
    return describe(marks, result, error);
}

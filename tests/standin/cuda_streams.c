/* The stand-in libcuda's calls for streams, events and captures. */
#include "tests/standin/cuda_streams.h"

#include <pthread.h>
#include <signal.h>
#include <sys/queue.h>

#include "tests/standin/cuda_ipc.h"

#define START_DELAY_US 200

typedef struct Work {
    STAILQ_ENTRY(Work) link;
    StreamPoint after;
    StreamFunction *function; /* may be NULL */
    max_align_t data[];
} Work;

/* A stream is never freed, because events may still point into it. */
struct Stream {
    LIST_ENTRY(Stream) link;
    STAILQ_HEAD(, Work) queue;
    CudaDevice device;
    uint64_t queued;
    uint64_t finished;
    bool is_blocking; /* it and the legacy stream wait for each other */
    bool is_destroyed;
    int capture_status;
    int capture_mode;
    pthread_t capturer;
};

static LIST_HEAD(, Stream) streams;
static Stream *legacy_streams[STANDIN_GPUS_MAX];
static _Thread_local Stream *thread_streams[STANDIN_GPUS_MAX];
static _Thread_local int thread_capture_mode;
static CudaResult failures[STANDIN_GPUS_MAX];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static void unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

/* The state is checked first because a forked child may have inherited the mutex locked. */
#define LOCK_OR_RETURN                                                                             \
    if (standin_state() != CUDA_OK)                                                                \
        return standin_state();                                                                    \
    AUTO(unlock) __attribute__((unused)) int held = pthread_mutex_lock(&mutex)

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static Stream *stream_new(CudaDevice device, bool is_blocking) {
    Stream *stream = allocate(sizeof *stream);
    stream->device = device;
    stream->is_blocking = is_blocking;
    STAILQ_INIT(&stream->queue);
    LIST_INSERT_HEAD(&streams, stream, link);
    return stream;
}

static bool is_default(const void *handle) {
    return (uintptr_t)handle <= CUDA_STREAM_PER_THREAD;
}

static CudaResult stream_find(void *handle, Stream **ret) {
    if (!is_default(handle)) {
        *ret = handle;
        return (*ret)->is_destroyed ? CUDA_INVALID_HANDLE : CUDA_OK;
    }
    CudaDevice device = standin_current_device();
    if (device < 0)
        return CUDA_INVALID_CONTEXT;
    bool is_per_thread = (uintptr_t)handle == CUDA_STREAM_PER_THREAD;
    Stream **place = is_per_thread ? &thread_streams[device] : &legacy_streams[device];
    if (!*place)
        *place = stream_new(device, is_per_thread);
    *ret = *place;
    return CUDA_OK;
}

CudaDevice standin_stream_device(void *stream) {
    return is_default(stream) ? standin_current_device() : ((Stream *)stream)->device;
}

static StreamPoint end_of(Stream *stream) {
    return (StreamPoint){stream, stream->queued};
}

static bool is_reached(StreamPoint point) {
    return !point.stream || point.stream->finished >= point.count;
}

static CudaResult wait_for(StreamPoint point) {
    while (!is_reached(point))
        pthread_cond_wait(&progress, &mutex);
    return point.stream ? failures[point.stream->device] : CUDA_OK;
}

static CudaResult query(StreamPoint point) {
    return is_reached(point) ? wait_for(point) : CUDA_NOT_READY;
}

static void *run_stream(void *argument) {
    Stream *stream = argument;
    usleep(START_DELAY_US);
    pthread_mutex_lock(&mutex);
    for (Work *work; (work = STAILQ_FIRST(&stream->queue));) {
        wait_for(work->after);
        bool runs = work->function && failures[stream->device] == CUDA_OK;
        pthread_mutex_unlock(&mutex);
        bool has_failed = runs && work->function(stream->device, work->data) != CUDA_OK;
        pthread_mutex_lock(&mutex);
        if (has_failed)
            failures[stream->device] = CUDA_ILLEGAL_ADDRESS;
        STAILQ_REMOVE_HEAD(&stream->queue, link);
        free(work);
        stream->finished++;
        pthread_cond_broadcast(&progress);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* The thread takes no signals, which are meant for the program's own threads. */
static void start_thread(Stream *stream) {
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_stream, stream) != 0)
        abort();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void append(Stream *stream, Work *work) {
    if (STAILQ_EMPTY(&stream->queue))
        start_thread(stream);
    STAILQ_INSERT_TAIL(&stream->queue, work, link);
    stream->queued++;
}

static void append_wait(Stream *stream, StreamPoint point) {
    if (is_reached(point) || stream->capture_status != CUDA_CAPTURE_STATUS_NONE)
        return;
    Work *work = allocate(sizeof *work);
    work->after = point;
    append(stream, work);
}

static bool are_coupled(const Stream *a, const Stream *b) {
    const Stream *legacy = legacy_streams[a->device];
    return a->device == b->device &&
           ((a == legacy && b->is_blocking) || (b == legacy && a->is_blocking));
}

static CudaResult spoil_capture(Stream *stream, CudaResult result) {
    stream->capture_status = CUDA_CAPTURE_STATUS_INVALIDATED;
    return result;
}

/* Finds a stream, and makes it wait for those that it follows without being told to. */
static CudaResult stream_use(void *handle, Stream **ret) {
    CudaResult result = stream_find(handle, ret);
    if (result != CUDA_OK)
        return result;
    if ((*ret)->capture_status == CUDA_CAPTURE_STATUS_INVALIDATED)
        return CUDA_CAPTURE_INVALIDATED;
    Stream *other;
    LIST_FOREACH (other, &streams, link) {
        if (!are_coupled(*ret, other))
            continue;
        if (other->capture_status != CUDA_CAPTURE_STATUS_NONE)
            return spoil_capture(other, CUDA_CAPTURE_IMPLICIT);
        append_wait(*ret, end_of(other));
    }
    return failures[(*ret)->device];
}

/* Asking after a stream spoils its own capture. Asking after anything spoils those captures that
 * their mode, and this thread's, do not exempt. `asked` is NULL for an event. */
static CudaResult check_captures(const Stream *asked) {
    Stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->capture_status == CUDA_CAPTURE_STATUS_NONE)
            continue;
        bool is_strict = pthread_equal(stream->capturer, pthread_self())
                             ? stream->capture_mode != CUDA_CAPTURE_MODE_RELAXED &&
                                   thread_capture_mode != CUDA_CAPTURE_MODE_RELAXED
                             : stream->capture_mode == CUDA_CAPTURE_MODE_GLOBAL &&
                                   thread_capture_mode == CUDA_CAPTURE_MODE_GLOBAL;
        if (stream == asked || is_strict)
            return spoil_capture(stream, CUDA_CAPTURE_UNSUPPORTED);
    }
    return CUDA_OK;
}

CudaResult standin_enqueue(void *stream, StreamFunction *function, const void *data, size_t size) {
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_use(stream, &found);
    if (result != CUDA_OK || found->capture_status != CUDA_CAPTURE_STATUS_NONE)
        return result;
    Work *work = allocate(sizeof *work + size);
    work->function = function;
    memcpy(work->data, data, size);
    append(found, work);
    return CUDA_OK;
}

CudaResult cuStreamCreate(void **stream, unsigned flags) {
    LOCK_OR_RETURN;
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    *stream = stream_new(standin_current_device(), !(flags & CUDA_STREAM_NON_BLOCKING));
    return CUDA_OK;
}

CudaResult cuStreamDestroy_v2(void *stream) {
    LOCK_OR_RETURN;
    if (is_default(stream))
        return CUDA_INVALID_HANDLE;
    ((Stream *)stream)->is_destroyed = true;
    return CUDA_OK;
}

CudaResult cuStreamGetFlags(void *stream, unsigned *flags) {
    *flags = is_default(stream) || ((Stream *)stream)->is_blocking ? 0 : CUDA_STREAM_NON_BLOCKING;
    return CUDA_OK;
}

static CudaResult ask_stream(void *handle, CudaResult (*ask)(StreamPoint)) {
    LOCK_OR_RETURN;
    Stream *stream;
    CudaResult result = stream_find(handle, &stream);
    /* The real driver calls a blocking stream idle even while the legacy stream has work. */
    if (result == CUDA_OK && !(ask == query && stream->is_blocking))
        result = stream_use(handle, &stream);
    if (result == CUDA_OK)
        result = check_captures(stream);
    return result == CUDA_OK ? ask(end_of(stream)) : result;
}

CudaResult cuStreamQuery(void *stream) {
    return ask_stream(stream, query);
}

CudaResult cuStreamSynchronize(void *stream) {
    return ask_stream(stream, wait_for);
}

CudaResult cuCtxSynchronize(void) {
    LOCK_OR_RETURN;
    CudaDevice device = standin_current_device();
    if (device < 0)
        return CUDA_INVALID_CONTEXT;
    Stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->device != device)
            continue;
        if (stream->capture_status != CUDA_CAPTURE_STATUS_NONE)
            return spoil_capture(stream, CUDA_CAPTURE_UNSUPPORTED);
        wait_for(end_of(stream));
    }
    return failures[device];
}

CudaResult standin_drain(void) {
    LOCK_OR_RETURN;
    CudaResult result = check_captures(NULL);
    Stream *stream;
    LIST_FOREACH (stream, &streams, link)
        if (result == CUDA_OK && stream->device == standin_current_device())
            wait_for(end_of(stream));
    return result;
}

typedef struct {
    void (*function)(void *data);
    void *data;
} HostCall;

static CudaResult run_host_call(CudaDevice device, void *data) {
    (void)device;
    const HostCall *call = data;
    call->function(call->data);
    return CUDA_OK;
}

CudaResult cuLaunchHostFunc(void *stream, void (*function)(void *data), void *data) {
    return standin_enqueue(stream, run_host_call, &(HostCall){function, data}, sizeof(HostCall));
}

CudaResult cuEventCreate(CudaEvent **event, unsigned flags) {
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    *event = allocate(sizeof **event);
    return flags & CUDA_EVENT_INTERPROCESS ? shared_event_create(*event) : CUDA_OK;
}

CudaResult cuEventDestroy_v2(CudaEvent *event) {
    if (event && event->file)
        shared_event_destroy(event);
    free(event);
    return CUDA_OK;
}

CudaResult cuEventRecord(CudaEvent *event, void *stream) {
    if (event->file)
        return shared_event_record(event, stream);
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_use(stream, &found);
    if (result == CUDA_OK)
        event->recorded = end_of(found);
    return result;
}

static CudaResult ask_event(const CudaEvent *event, CudaResult (*ask)(StreamPoint)) {
    LOCK_OR_RETURN;
    CudaResult result = check_captures(NULL);
    return result == CUDA_OK ? ask(event->recorded) : result;
}

CudaResult cuEventQuery(CudaEvent *event) {
    return event->file ? shared_event_query(event) : ask_event(event, query);
}

CudaResult cuEventSynchronize(CudaEvent *event) {
    return event->file ? shared_event_synchronize(event) : ask_event(event, wait_for);
}

CudaResult cuStreamWaitEvent(void *stream, CudaEvent *event, unsigned flags) {
    (void)flags;
    if (event->file)
        return shared_event_await(event, stream);
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_use(stream, &found);
    if (result == CUDA_OK)
        append_wait(found, event->recorded);
    return result;
}

CudaResult cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = thread_capture_mode;
    thread_capture_mode = *mode;
    *mode = before;
    return CUDA_OK;
}

CudaResult cuStreamIsCapturing(void *stream, int *status) {
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_find(stream, &found);
    if (result != CUDA_OK)
        return result;
    const Stream *other;
    LIST_FOREACH (other, &streams, link)
        if (are_coupled(found, other) && other->capture_status != CUDA_CAPTURE_STATUS_NONE)
            return CUDA_CAPTURE_IMPLICIT;
    *status = found->capture_status;
    return CUDA_OK;
}

CudaResult cuStreamBeginCapture_v2(void *stream, int mode) {
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_find(stream, &found);
    if (result != CUDA_OK)
        return result;
    if (found == legacy_streams[found->device])
        return CUDA_CAPTURE_UNSUPPORTED;
    found->capture_status = CUDA_CAPTURE_STATUS_ACTIVE;
    found->capture_mode = mode;
    found->capturer = pthread_self();
    return CUDA_OK;
}

CudaResult cuStreamEndCapture(void *stream, void **graph) {
    LOCK_OR_RETURN;
    Stream *found;
    CudaResult result = stream_find(stream, &found);
    if (result != CUDA_OK)
        return result;
    bool is_spoiled = found->capture_status == CUDA_CAPTURE_STATUS_INVALIDATED;
    found->capture_status = CUDA_CAPTURE_STATUS_NONE;
    *graph = NULL;
    return is_spoiled ? CUDA_CAPTURE_INVALIDATED : CUDA_OK;
}

#include "daemon/relay/engine.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "common/thread.h"

/* How many pieces can be under way. Each has a buffer of pinned memory. */
#define PIECES_MAX 16
/* Up to about 24 KiB, the driver uploads with the GPU's compute engine, and so waits for a time
 * slice beside a spinning kernel. It gives a copy of two rows to a copy engine at any size. */
#define SMALL_UPLOAD_BYTES (32 * KIB)

#define SPIN_US 5000
#define NAP_US 50
#define CHECK_STREAMS_US 100000
/* Naps are counted and not timed, so a pause of the relay or the machine is not taken for a hang.
 */
#define STREAM_NAP_US 1000
#define STUCK_NAPS 30000

/* Pinned memory that the streams of the engine's GPU write. Pieces are numbered from 1. */
typedef struct {
    /* The last of this engine's pieces that has left the GPU. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t left;
    /* For each engine, the last of its staged pieces that has arrived in this GPU. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t arrived[ENGINES_MAX];
    alignas(4 * KIB) char buffers[PIECES_MAX][STAGED_PIECE_BYTES];
} Pinned;

struct Engine {
    const Cuda *cuda;
    CudaDevice device;
    CudaContext *context;
    void *outbound;
    void *inbound;
    Pinned *pinned;
    int epoll;
    int stop_event;
    pthread_t thread;
    bool has_thread;
    atomic_bool must_stop;

    pthread_rwlock_t pause; /* The engine reads under it, and the main thread writes. */
    LIST_HEAD(, Lane) lanes;
    FairQueue turns; /* the lanes that are ready */

    /* A piece is taken, then forwarded once it has left its GPU, and then retired once it has
     * arrived. Each of these is the number of the last piece to have got that far. */
    _Atomic uint64_t taken;
    uint64_t forwarded;
    _Atomic uint64_t retired;
    Piece pieces[PIECES_MAX];

    /* The main thread's view of two of those, from its last look for a stall. */
    uint64_t seen_taken;
    uint64_t seen_retired;
};

static Engine *engines[ENGINES_MAX];

static void require(const Engine *engine, CudaResult result) {
    if (result == CUDA_OK)
        return;
    Error error;
    cuda_format_error(engine->cuda, result, "copy a message of NCCL's", &error);
    log_error(&error);
    _exit(EXIT_FAILURE);
}

static Piece *piece_at(Engine *engine, uint64_t number) {
    return &engine->pieces[number % PIECES_MAX];
}

static char *buffer_at(const Engine *engine, uint64_t number) {
    return engine->pinned->buffers[number % PIECES_MAX];
}

static Engine *target_of(const Piece *piece) {
    return CONTAINER_OF(piece->link, Lane, link)->target;
}

static bool leaves_by_stream(const Piece *piece) {
    return piece->size > 0 && !piece->is_from_host;
}

static bool arrives_by_stream(const Piece *piece) {
    return piece->is_staged && !piece->is_to_host;
}

static CudaResult mark(const Cuda *cuda, void *stream, _Atomic uint64_t *place, uint64_t number) {
    return cuda->cuStreamWriteValue64_v2(stream, (uintptr_t)place, number, 0);
}

static CudaResult start_piece(Engine *engine, uint64_t number) {
    const Cuda *cuda = engine->cuda;
    const Piece *piece = piece_at(engine, number);
    char *buffer = buffer_at(engine, number);
    if (piece->is_from_host)
        memcpy(buffer, (void *)(uintptr_t)piece->from, piece->size);
    if (!leaves_by_stream(piece))
        return CUDA_OK;
    CUDA_TRY(cuda->cuCtxSetCurrent(engine->context));
    if (piece->is_staged)
        CUDA_TRY(cuda->cuMemcpyDtoHAsync_v2(buffer, piece->from, piece->size, engine->outbound));
    else
        CUDA_TRY(cuda->cuMemcpyDtoDAsync_v2(piece->to, piece->from, piece->size, engine->outbound));
    return mark(cuda, engine->outbound, &engine->pinned->left, number);
}

static CudaResult upload_two_rows(const Engine *target, CudaAddress to, char *from, size_t width) {
    CudaCopy2D copy = {.from = {.memory_type = CUDA_MEMORY_HOST, .host = from, .pitch = width},
                       .to = {.memory_type = CUDA_MEMORY_DEVICE, .device = to, .pitch = width},
                       .width_bytes = width,
                       .height = 2};
    return target->cuda->cuMemcpy2DAsync_v2(&copy, target->inbound);
}

/* A message of the protocol LL is a multiple of 16 bytes, so its halves divide none of the words
 * that its receiver polls. */
static CudaResult upload(const Engine *target, CudaAddress to, char *from, size_t size) {
    if (size >= SMALL_UPLOAD_BYTES || size == 1)
        return target->cuda->cuMemcpyHtoDAsync_v2(to, from, size, target->inbound);
    if (size % 2 != 0)
        CUDA_TRY(upload_two_rows(target, to + size - 2, from + size - 2, 1));
    return upload_two_rows(target, to, from, size / 2);
}

static CudaResult forward_piece(Engine *engine, uint64_t number) {
    const Piece *piece = piece_at(engine, number);
    char *buffer = buffer_at(engine, number);
    if (piece->is_to_host)
        memcpy((void *)(uintptr_t)piece->to, buffer, piece->size);
    if (!arrives_by_stream(piece))
        return CUDA_OK;
    const Engine *target = target_of(piece);
    CUDA_TRY(engine->cuda->cuCtxSetCurrent(target->context));
    CUDA_TRY(upload(target, piece->to, buffer, piece->size));
    return mark(engine->cuda, target->inbound, &target->pinned->arrived[engine->device], number);
}

/* These three each move the pieces one stage on, and return whether any has moved. */

static bool take_piece(Engine *engine) {
    if (engine->taken - engine->retired == PIECES_MAX)
        return false;
    pthread_rwlock_rdlock(&engine->pause);
    Lane *lane;
    LIST_FOREACH (lane, &engine->lanes, entry)
        if (!lane->turn.queue && link_is_ready(&lane->link))
            fair_queue_push(&engine->turns, &lane->turn, lane->workload);
    Turn *turn = fair_queue_pop(&engine->turns);
    uint64_t number = engine->taken + 1;
    bool has_piece =
        turn && link_take_piece(&CONTAINER_OF(turn, Lane, turn)->link, piece_at(engine, number));
    if (has_piece)
        engine->taken = number;
    pthread_rwlock_unlock(&engine->pause);
    if (has_piece)
        require(engine, start_piece(engine, number));
    return has_piece;
}

static bool forward_pieces(Engine *engine) {
    uint64_t before = engine->forwarded;
    for (uint64_t number = before + 1; number <= engine->taken; number++) {
        if (leaves_by_stream(piece_at(engine, number)) && engine->pinned->left < number)
            break;
        require(engine, forward_piece(engine, number));
        engine->forwarded = number;
    }
    return engine->forwarded != before;
}

static bool retire_pieces(Engine *engine) {
    uint64_t before = engine->retired;
    for (uint64_t number = before + 1; number <= engine->forwarded; number++) {
        const Piece *piece = piece_at(engine, number);
        if (arrives_by_stream(piece) && target_of(piece)->pinned->arrived[engine->device] < number)
            break;
        piece_complete(piece);
        engine->retired = number;
    }
    return engine->retired != before;
}

/* A stream that has failed writes no more numbers, and only a query tells why. */
static void check_oldest_piece(Engine *engine, unsigned nap_count) {
    bool has_left = engine->forwarded > engine->retired;
    const Engine *owner = has_left ? target_of(piece_at(engine, engine->retired + 1)) : engine;
    require(engine, engine->cuda->cuCtxSetCurrent(owner->context));
    CudaResult result = engine->cuda->cuStreamQuery(has_left ? owner->inbound : owner->outbound);
    if (result != CUDA_NOT_READY)
        require(engine, result);
    require(engine, nap_count < STUCK_NAPS ? CUDA_OK : CUDA_NOT_READY);
    usleep(STREAM_NAP_US);
}

/* Returns whether a doorbell rang. A receiver rings none, so the engine only naps while a sender
 * waits for one. */
static bool sleep_until_rung(Engine *engine) {
    bool has_send = false;
    pthread_rwlock_rdlock(&engine->pause);
    Lane *lane;
    LIST_FOREACH (lane, &engine->lanes, entry) {
        atomic_store(&lane->link.sender.queue->wants_doorbell, 1);
        has_send |= link_has_send(&lane->link);
    }
    pthread_rwlock_unlock(&engine->pause);
    struct epoll_event events[16];
    if (has_send)
        usleep(NAP_US);
    return !has_send && epoll_wait(engine->epoll, events, ARRAY_LENGTH(events), -1) > 0;
}

static void *run(void *argument) {
    Engine *engine = argument;
    uint64_t spin_us = string_equal(getenv("GDRD_SPIN"), "0") ? 0 : SPIN_US;
    uint64_t idle_since_us = 0;
    unsigned nap_count = 0;
    while (!engine->must_stop) {
        bool has_moved = take_piece(engine);
        has_moved |= forward_pieces(engine);
        has_moved |= retire_pieces(engine);
        if (has_moved) {
            idle_since_us = 0;
            nap_count = 0;
            continue;
        }
        uint64_t now_us = clock_microseconds(CLOCK_MONOTONIC);
        if (idle_since_us == 0)
            idle_since_us = now_us;
        uint64_t idle_us = now_us - idle_since_us;
        bool has_pieces = engine->retired != engine->taken;
        if (has_pieces && idle_us > CHECK_STREAMS_US)
            check_oldest_piece(engine, nap_count++);
        else if (!has_pieces && idle_us >= spin_us)
            idle_since_us = sleep_until_rung(engine) ? 0 : idle_since_us;
        else if (idle_us > NAP_US)
            sched_yield();
    }
    return NULL;
}

/* The trigger is the edge, so that the engine never has to read a file that a rank shares. */
int engine_watch_doorbell(Engine *engine, int doorbell, Error *error) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(engine->epoll, EPOLL_CTL_ADD, doorbell, &event) < 0)
        return error_set_errno(error, errno, "have the relay watch a doorbell");
    return 0;
}

void engine_forget_doorbell(Engine *engine, int doorbell) {
    epoll_ctl(engine->epoll, EPOLL_CTL_DEL, doorbell, NULL);
}

static CudaResult make_streams(Engine *engine) {
    const Cuda *cuda = engine->cuda;
    void *pinned = NULL;
    CUDA_TRY(cuda->cuCtxSetCurrent(engine->context));
    CUDA_TRY(cuda->cuStreamCreate(&engine->outbound, CUDA_STREAM_NON_BLOCKING));
    CUDA_TRY(cuda->cuStreamCreate(&engine->inbound, CUDA_STREAM_NON_BLOCKING));
    CUDA_TRY(
        cuda->cuMemHostAlloc(&pinned, sizeof(Pinned), CUDA_HOST_PORTABLE | CUDA_HOST_DEVICE_MAP));
    engine->pinned = memset(pinned, 0, offsetof(Pinned, buffers));
    return CUDA_OK;
}

static int set_up(Engine *engine, Error *error) {
    if (!engine->cuda->cuStreamWriteValue64_v2)
        return error_set(error, ERROR_COPY_REFUSED, "Upgrade the driver to 515 or later.",
                         "the driver is too old for gdrd's relay");
    CudaResult result = make_streams(engine);
    if (result != CUDA_OK)
        return cuda_set_error(engine->cuda, result, "make the relay's streams", error);
    engine->epoll = epoll_create1(EPOLL_CLOEXEC);
    engine->stop_event = eventfd(0, EFD_CLOEXEC);
    if (engine->epoll < 0 || engine->stop_event < 0)
        return error_set_errno(error, errno, "set up a thread of the relay");
    int r = engine_watch_doorbell(engine, engine->stop_event, error);
    if (r < 0)
        return r;
    /* An earlier engine of this GPU may have left its numbers with the others. */
    FOR_EACH_ELEMENT (other, engines)
        if (*other)
            (*other)->pinned->arrived[engine->device] = 0;
    r = thread_start(&engine->thread, NULL, run, engine);
    if (r < 0)
        return error_set_errno(error, r, "start a thread of the relay");
    engine->has_thread = true;
    return 0;
}

int engine_start(const Cuda *cuda, CudaDevice device, CudaContext *context, Engine **ret,
                 Error *error) {
    assert(device < ENGINES_MAX && !engines[device]);
    Engine *engine = malloc(sizeof *engine);
    if (!engine)
        return error_set_no_memory(error);
    /* A lock that preferred readers would starve the main thread. */
    *engine = (Engine){.cuda = cuda,
                       .device = device,
                       .context = context,
                       .epoll = -1,
                       .stop_event = -1,
                       .pause = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    fair_queue_init(&engine->turns);
    int r = set_up(engine, error);
    if (r < 0) {
        engine_stop(engine);
        return r;
    }
    *ret = engines[device] = engine;
    return 0;
}

void engine_stop(Engine *engine) {
    if (!engine)
        return;
    assert(LIST_EMPTY(&engine->lanes));
    if (engine->has_thread) {
        engine->must_stop = true;
        eventfd_write(engine->stop_event, 1);
        pthread_join(engine->thread, NULL);
    }
    const Cuda *cuda = engine->cuda;
    cuda->cuCtxSetCurrent(engine->context);
    if (engine->outbound)
        cuda->cuStreamDestroy_v2(engine->outbound);
    if (engine->inbound)
        cuda->cuStreamDestroy_v2(engine->inbound);
    if (engine->pinned)
        cuda->cuMemFreeHost(engine->pinned);
    fd_close(&engine->epoll);
    fd_close(&engine->stop_event);
    engines[engine->device] = NULL;
    free(engine);
}

void engines_pause(void) {
    FOR_EACH_ELEMENT (engine, engines)
        if (*engine)
            pthread_rwlock_wrlock(&(*engine)->pause);
}

void engines_resume(void) {
    FOR_EACH_ELEMENT (engine, engines)
        if (*engine)
            pthread_rwlock_unlock(&(*engine)->pause);
}

void engine_add_lane(Engine *engine, Lane *lane) {
    /* The engine may be asleep. */
    atomic_store(&lane->link.sender.queue->wants_doorbell, 1);
    LIST_INSERT_HEAD(&engine->lanes, lane, entry);
}

void lane_remove(Lane *lane) {
    fair_queue_remove(&lane->turn);
    LIST_REMOVE(lane, entry);
}

void engines_drain(void) {
    FOR_EACH_ELEMENT (engine, engines)
        for (uint64_t taken = *engine ? (*engine)->taken : 0;
             taken > 0 && (*engine)->retired < taken;)
            usleep(NAP_US);
}

static bool has_stalled(Engine *engine) {
    uint64_t retired = engine->retired;
    bool is_where_it_was = retired == engine->seen_retired && retired < engine->seen_taken;
    engine->seen_retired = retired;
    engine->seen_taken = engine->taken;
    return is_where_it_was;
}

bool engines_have_stalled(void) {
    bool has_any = false;
    FOR_EACH_ELEMENT (engine, engines)
        has_any |= *engine && has_stalled(*engine);
    return has_any;
}

/* bench-handover: times the handover of 4 MiB between two processes on one GPU, through a channel
 * and by hand in turn, and prints a name and nanoseconds for each.
 *
 * One message is in flight. The time runs from before the producer fills the slot until the
 * consumer's CPU has read the slot's last word. By hand, the producer's stream writes a counter in
 * pinned memory, on which the consumer's stream already waits with that read queued behind it. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/core/devices.h"
#include "client/lib/include/gdrclient.h"
#include "common/clock.h"

#define SIZE (4 * MIB)
#define BATCHES 10
#define ROUNDS 200
#define PATIENCE_MS 10000
#define MUST(call) must((int)(call), #call)

/* Both processes have this page, and both pin it. */
typedef struct {
    _Alignas(64) _Atomic(uint32_t) written; /* by the producer's stream, when it goes by hand */
    _Alignas(64) _Atomic(uint32_t) awaited; /* the round for which the consumer is ready */
    _Alignas(64) _Atomic(uint64_t) began_ns;
    _Alignas(64) uint32_t last_word;
} Shared;

typedef void Round(uint32_t round);

static gdrclient_error *error;
static gdrclient_options *options;
static gdrclient *client;
static gdrclient_channel *channel;
static gdrclient_buffer *buffer;
static const Cuda *cuda;
static void *stream;
static Shared *shared;
static CudaAddress written;

/* However this program ends by itself, it leaves no stream waiting. */
static void release_stream(void) {
    atomic_fetch_add(&shared->written, 1U << 30);
}

static void must(int result, const char *call) {
    if (result == 0)
        return;
    fprintf(stderr, "%s gave %d: %s\n", call, result, gdrclient_error_message(error));
    exit(1);
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void start_cuda(void) {
    CudaContext *context = NULL;
    MUST(gdrclient_options_new(&options));
    MUST(gdrclient_options_set_timeout(options, PATIENCE_MS));
    MUST(gdrclient_open(NULL, &client, &error));
    MUST(cuda_get(&cuda, &(Error){0}));
    MUST(cuda->cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuda->cuCtxSetCurrent(context));
    MUST(cuda->cuStreamCreate(&stream, CUDA_STREAM_NON_BLOCKING));
    MUST(cuda->cuMemHostRegister_v2(shared, sizeof *shared, CUDA_HOST_DEVICE_MAP));
    MUST(cuda->cuMemHostGetDevicePointer_v2(&written, (void *)&shared->written, 0));
}

static void begin_round(uint32_t round) {
    for (uint64_t until = now_ms() + PATIENCE_MS; atomic_load(&shared->awaited) != round;)
        MUST(now_ms() > until);
    atomic_store(&shared->began_ns, now_ns());
}

static void fill(void *slot, uint32_t round) {
    MUST(cuda->cuMemsetD8Async((uintptr_t)slot, (unsigned char)round, SIZE, stream));
}

static void queue_read(const void *slot) {
    size_t size = sizeof shared->last_word;
    MUST(cuda->cuMemcpyDtoHAsync_v2(&shared->last_word, (uintptr_t)slot + SIZE - size, size,
                                    stream));
}

static void end_round(const char *name, uint32_t round) {
    MUST(cuda->cuStreamSynchronize(stream));
    uint64_t took = now_ns() - atomic_load(&shared->began_ns);
    MUST(shared->last_word != (round & 0xff) * 0x01010101U);
    printf("%s %llu\n", name, (unsigned long long)took);
}

static void produce_by_hand(uint32_t round) {
    begin_round(round);
    fill(gdrclient_buffer_address(buffer), round);
    MUST(cuda->cuStreamWriteValue32_v2(stream, written, round, 0));
}

static void consume_by_hand(uint32_t round) {
    MUST(cuda->cuStreamWaitValue32_v2(stream, written, round, CUDA_WAIT_AT_LEAST));
    queue_read(gdrclient_buffer_address(buffer));
    atomic_store(&shared->awaited, round);
    end_round("handover-baseline", round);
}

static void produce(uint32_t round) {
    void *slot = NULL;
    begin_round(round);
    MUST(gdrclient_channel_reserve(channel, options, &slot, &error));
    fill(slot, round);
    MUST(gdrclient_channel_send(channel, SIZE, NULL, 0, stream, &error));
}

static void consume(uint32_t round) {
    void *slot = NULL;
    size_t size = 0;
    atomic_store(&shared->awaited, round);
    MUST(gdrclient_channel_receive(channel, options, &slot, &size, &error));
    queue_read(slot);
    end_round("handover", round);
    MUST(gdrclient_channel_release(channel, slot, stream, &error));
}

static void run_batches(Round *by_hand, Round *by_channel) {
    for (uint32_t round = 0; round < 2 * BATCHES * ROUNDS; round++)
        (round / ROUNDS % 2 == 0 ? by_hand : by_channel)(round + 1);
    MUST(gdrclient_channel_finish(channel, options, &error));
    gdrclient_channel_free(channel);
}

int main(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(shared == MAP_FAILED);
    pid_t consumer = fork();
    MUST(consumer < 0);
    if (consumer == 0)
        MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    start_cuda();
    MUST(atexit(release_stream));
    if (consumer == 0) {
        MUST(gdrclient_import(client, "by-hand", 0, options, &buffer, &error));
        MUST(gdrclient_channel_open(client, "channel", 0, options, &channel, &error));
        run_batches(consume_by_hand, consume);
        return 0;
    }
    MUST(gdrclient_alloc(client, 0, SIZE, NULL, &buffer, &error));
    MUST(gdrclient_publish(client, buffer, "by-hand", NULL, &error));
    MUST(gdrclient_channel_create(client, "channel", 0, SIZE, 1, NULL, &channel, &error));
    run_batches(produce_by_hand, produce);
    int status = 0;
    return waitpid(consumer, &status, 0) < 0 || status != 0;
}

/* The agent's commands for one end of a channel.
 *
 * A message's size and bytes follow from its number, which is also its metadata, so the consumer
 * notices one that is torn, stale or out of order. On a GPU, messages take turns on two streams,
 * and each is handed over while its copy is still queued. */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "common/driver/cuda_driver.h"
#include "tests/support/agent.h"

#define HELD_UP_SECONDS_MAX 20

static gdrclient_channel *channel;
static uint64_t message_count;
static bool is_on_gpu;
static Cuda cuda;
static void *streams[2];
static _Atomic(uint32_t) *gate; /* a stream that is held up waits for this to be 1 */
static unsigned char *copy;     /* of the last message */

static void must(CudaResult result) {
    if (result != CUDA_OK)
        abort();
}

static int begin(int result) {
    gdrclient_buffer *slots = NULL;
    if (result < 0 || gdrclient_channel_buffer(channel, &slots, NULL) < 0)
        return result;
    int device = gdrclient_buffer_device(slots);
    gdrclient_release(slots);
    message_count = 0;
    is_on_gpu = device != GDRCLIENT_HOST;
    if (!is_on_gpu)
        return 0;
    CudaContext *context = NULL;
    must(cuda_load(&cuda, SEARCH_LOADER_PATH, &(Error){0}));
    must(cuda.cuDevicePrimaryCtxRetain(&context, device));
    must(cuda.cuCtxSetCurrent(context));
    FOR_EACH_ELEMENT (stream, streams)
        must(cuda.cuStreamCreate(stream, CUDA_STREAM_NON_BLOCKING));
    must(cuda.cuMemHostAlloc((void **)&copy, gdrclient_channel_slot_size(channel), 0));
    must(cuda.cuMemHostAlloc((void **)&gate, sizeof *gate, CUDA_HOST_DEVICE_MAP));
    /* A first memset loads a kernel, which would wait behind a stream that is held up. */
    must(cuda.cuMemsetD8Async((uintptr_t)copy, 0, gdrclient_channel_slot_size(channel), NULL));
    must(cuda.cuStreamSynchronize(NULL));
    return 0;
}

/* channel_create NAME DEVICE SLOT_SIZE SLOT_COUNT */
int run_channel_create(void) {
    return begin(gdrclient_channel_create(agent.client, agent.words[1], (int)number(2),
                                          (size_t)number(3), (size_t)number(4), agent.options,
                                          &channel, &agent.error));
}

/* channel_open NAME DEVICE */
int run_channel_open(void) {
    return begin(gdrclient_channel_open(agent.client, agent.words[1], (int)number(2), agent.options,
                                        &channel, &agent.error));
}

int run_channel_finish(void) {
    return gdrclient_channel_finish(channel, agent.options, &agent.error);
}

int run_channel_free(void) {
    gdrclient_channel_free(MOVE(channel));
    return 0;
}

static size_t next_size(void) {
    size_t slot_size = gdrclient_channel_slot_size(channel);
    return slot_size - message_count * 7 % (slot_size / 4 + 1);
}

static unsigned char next_byte(void) {
    return (unsigned char)(message_count % 251 + 1);
}

static void *next_stream(void) {
    return streams[message_count % ARRAY_LENGTH(streams)];
}

static int produce_one(void) {
    void *slot = NULL;
    int r = gdrclient_channel_reserve(channel, agent.options, &slot, &agent.error);
    if (r < 0)
        return r;
    if (is_on_gpu)
        must(cuda.cuMemsetD8Async((uintptr_t)slot, next_byte(), next_size(), next_stream()));
    else
        memset(slot, next_byte(), next_size());
    return gdrclient_channel_send(channel, next_size(), &message_count, sizeof message_count,
                                  next_stream(), &agent.error);
}

static void check_message(const unsigned char *bytes, size_t size) {
    size_t metadata_size = 0;
    const void *metadata = gdrclient_channel_metadata(channel, &metadata_size);
    if (size != next_size() || metadata_size != sizeof message_count ||
        memcmp(metadata, &message_count, metadata_size) != 0 || bytes[0] != next_byte() ||
        memcmp(bytes, bytes + 1, size - 1) != 0)
        abort();
}

static int consume_one(void) {
    void *slot = NULL;
    size_t size = 0;
    int r = gdrclient_channel_receive(channel, agent.options, &slot, &size, &agent.error);
    if (r < 0)
        return r;
    if (is_on_gpu)
        must(cuda.cuMemcpyDtoHAsync_v2(copy, (uintptr_t)slot, size, next_stream()));
    else
        check_message(slot, size);
    r = gdrclient_channel_release(channel, slot, next_stream(), &agent.error);
    if (is_on_gpu) {
        must(cuda.cuStreamSynchronize(next_stream()));
        check_message(copy, size);
    }
    return r;
}

static int repeat(int (*pass_one)(void)) {
    int r = 0;
    for (long long left = number(1); left > 0 && (r = pass_one()) == 0; left--)
        message_count++;
    writer_uint(&agent.reply, FIELD_MESSAGES, message_count);
    return r;
}

/* produce COUNT */
int run_produce(void) {
    return repeat(produce_one);
}

/* consume COUNT: aborts on a wrong message. */
int run_consume(void) {
    return repeat(consume_one);
}

static void open_gate(int signal) {
    (void)signal;
    atomic_store(gate, 1);
}

/* hold_stream: holds up the stream of the next message, until the agent gets SIGALRM. */
int run_hold_stream(void) {
    atomic_store(gate, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = open_gate, .sa_flags = SA_RESTART}, NULL);
    alarm(HELD_UP_SECONDS_MAX);
    must(cuda.cuStreamWaitValue32_v2(next_stream(), (uintptr_t)gate, 1, CUDA_WAIT_EQUAL));
    return 0;
}

/* This shares the agent's memory, and so uses nothing but system calls. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static int
keep_memory(void *unused) {
    (void)unused;
    for (int fd = STDOUT_FILENO; fd < 1024; fd++)
        syscall(SYS_close, fd);
    struct pollfd input;
    input.fd = STDIN_FILENO;
    input.events = 0;
    syscall(SYS_ppoll, &input, 1, NULL, NULL, 0);
    return 0;
}

/* fork_idler: leaves a child that keeps all it has inherited, until the test closes its input. With
 * the real driver, such a child also keeps its dead parent's address space. A second process does
 * that here, whichever the driver. */
int run_fork_idler(void) {
    static _Alignas(16) char stack[64 * KIB];
    if (clone(keep_memory, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL) < 0)
        return -errno;
    pid_t child = fork();
    if (child == 0) {
        poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1);
        _exit(0);
    }
    return child < 0 ? -errno : 0;
}

/* A program that shares through CUDA's own IPC, and knows nothing of gdrd.
 *
 * It reads one command a line, as "NAME SLOT WORD", and answers each with a line of JSON that has
 * a `result` and a `text`. A result is 0, a CUDA error, or a negative errno. Its reference counts
 * and expandable segments make the same calls as PyTorch's do. The slot "all" runs the command in
 * several threads at once.
 *
 * Built with IS_LINKED, it is linked to libcuda. Otherwise its first argument says how it finds the
 * driver's calls: "dlsym", "runtime" as CUDA's runtime does, or "old-runtime" as that of 11.3 did.
 * The second names a file for its standard error, which runc would pass on only after a delay. */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/driver/cuda_driver.h"
#include "common/hex.h"
#include "common/text.h"
#include "tests/support/torch_allocator.h"

#define SLOTS 4
#define GRANULE (2 * MIB)
#define COUNTS_OFFSET 64
#define HOLD_MS 20000
#define PIDFD_OPEN 434
#define PIDFD_GETFD 438

typedef struct {
    CudaAddress address;
    CudaEvent *event;
    size_t segment_count;
    CudaHandle *segments;
    int *segment_fds;
} Slot;

static Cuda cuda;
static Slot slots[SLOTS];
static char **arguments;
static _Thread_local Text answer;
static atomic_bool is_held;

#ifdef IS_LINKED
#define DECLARE(symbol, parameters) CudaResult symbol parameters;
CUDA_FUNCTIONS(DECLARE)

static void load_driver(const char *route) {
    (void)route;
#define LOAD(symbol, parameters) cuda.symbol = symbol;
    CUDA_FUNCTIONS(LOAD)
}
#else
static void *find(void *driver, const char *route, const char *symbol) {
    if (string_equal(route, "dlsym"))
        return dlsym(driver, symbol);
    char name[64];
    void *function = NULL;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(symbol, "_"), symbol);
    if (string_equal(route, "old-runtime")) {
        CudaResult (*get)(const char *, void **, int, uint64_t) = dlsym(driver, "cuGetProcAddress");
        get(name, &function, 11030, 0);
        return function;
    }
    CudaResult (*get)(const char *, void **, int, uint64_t, int *) =
        dlsym(driver, "cuGetProcAddress_v2");
    get("cuGetProcAddress", &function, 12000, 0, NULL);
    get = function;
    get(name, &function, 12000, 0, NULL);
    return function;
}

static void load_driver(const char *route) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        abort();
#define LOAD(symbol, parameters) cuda.symbol = find(driver, route, #symbol);
    CUDA_FUNCTIONS(LOAD)
}
#endif

static int answer_with_handle(const CudaIpcHandle *handle) {
    FOR_EACH_ELEMENT (byte, handle->bytes)
        text_printf(&answer, "%02x", (uint8_t)*byte);
    return 0;
}

static CudaIpcHandle parse_handle(const char *word) {
    CudaIpcHandle handle;
    if (hex_decode(word, sizeof handle, (void *)&handle) < 0)
        abort();
    return handle;
}

static unsigned char parse_byte(const char *word) {
    return (unsigned char)strtoul(word, NULL, 10);
}

static int do_write(Slot *slot, const char *word) {
    return cuda.cuMemsetD8Async(slot->address, parse_byte(word), 1, NULL);
}

static int do_alloc(Slot *slot, const char *word) {
    CUDA_TRY(cuda.cuMemAlloc_v2(&slot->address, GRANULE));
    CUDA_TRY(do_write(slot, word));
    return cuda.cuStreamSynchronize(NULL);
}

/* Gives the first byte, or that of each segment. */
static int do_read(Slot *slot, const char *word) {
    (void)word;
    for (size_t i = 0; i < u64_max(slot->segment_count, 1); i++) {
        unsigned char byte = 0;
        CUDA_TRY(cuda.cuStreamSynchronize(NULL));
        CUDA_TRY(cuda.cuMemcpyDtoH_v2(&byte, slot->address + i * GRANULE, 1));
        text_separate(&answer, " ");
        text_printf(&answer, "%u", byte);
    }
    return 0;
}

static int do_free(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuMemFree_v2(slot->address);
}

/* Frees memory by a way that the preload does not see, as the end of a context does. */
static int do_free_unseen(Slot *slot, const char *word) {
    (void)word;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *(*libc_dlsym)(void *, const char *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
    CudaResult (*free_memory)(CudaAddress) = libc_dlsym(driver, "cuMemFree_v2");
    return free_memory(slot->address);
}

/* Succeeds if the driver refuses, as it does while a stream is being captured. */
static int do_fail_to_free(Slot *slot, const char *word) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CudaResult (*begin_capture)(void *, int) = dlsym(driver, "cuStreamBeginCapture_v2");
    CudaResult (*end_capture)(void *, void **) = dlsym(driver, "cuStreamEndCapture");
    void *stream = NULL;
    void *graph = NULL;
    CUDA_TRY(cuda.cuStreamCreate(&stream, 0));
    CUDA_TRY(begin_capture(stream, CUDA_CAPTURE_MODE_GLOBAL));
    int refusal = do_free(slot, word);
    (void)end_capture(stream, &graph);
    CUDA_TRY(cuda.cuStreamDestroy_v2(stream));
    return refusal == CUDA_CAPTURE_UNSUPPORTED ? 0 : -EINVAL;
}

static int do_export(Slot *slot, const char *word) {
    (void)word;
    CudaIpcHandle handle;
    CUDA_TRY(cuda.cuIpcGetMemHandle(&handle, slot->address));
    return answer_with_handle(&handle);
}

/* Exports as many further allocations as the word says, and never frees them. */
static int do_export_more(Slot *slot, const char *word) {
    (void)slot;
    for (unsigned count = parse_byte(word); count > 0; count--) {
        CudaAddress address = 0;
        CUDA_TRY(cuda.cuMemAlloc_v2(&address, GRANULE));
        CUDA_TRY(cuda.cuIpcGetMemHandle(&(CudaIpcHandle){0}, address));
    }
    return 0;
}

static int do_open(Slot *slot, const char *word) {
    return cuda.cuIpcOpenMemHandle_v2(&slot->address, parse_handle(word), CUDA_IPC_PEER_ACCESS);
}

static int do_close(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuIpcCloseMemHandle(slot->address);
}

static int do_make_event(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuEventCreate(&slot->event, CUDA_EVENT_DISABLE_TIMING | CUDA_EVENT_INTERPROCESS);
}

static int do_export_event(Slot *slot, const char *word) {
    CudaIpcHandle handle;
    CUDA_TRY(do_make_event(slot, word));
    CUDA_TRY(cuda.cuIpcGetEventHandle(&handle, slot->event));
    return answer_with_handle(&handle);
}

static int do_open_event(Slot *slot, const char *word) {
    return cuda.cuIpcOpenEventHandle(&slot->event, parse_handle(word));
}

static int do_record(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuEventRecord(slot->event, NULL);
}

static int do_query(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuEventQuery(slot->event);
}

static int do_wait(Slot *slot, const char *word) {
    (void)word;
    return cuda.cuStreamWaitEvent(NULL, slot->event, 0);
}

static void wait_while_held(void *unused) {
    (void)unused;
    for (uint64_t until = now_ms() + HOLD_MS; is_held && now_ms() < until;)
        usleep(1000);
}

/* With 1, holds up the stream's later work, until the same command with 0. */
static int do_hold(Slot *slot, const char *word) {
    (void)slot;
    is_held = parse_byte(word);
    return is_held ? cuda.cuLaunchHostFunc(NULL, wait_while_held, NULL) : 0;
}

/* The word is the file's size. Its first count starts at 1. */
static int do_make_counts(Slot *slot, const char *word) {
    (void)slot;
    unsigned random = 0;
    if (getrandom(&random, sizeof random, 0) < 0)
        return -errno;
    text_printf(&answer, "/torch_%d_%u_0", getpid(), random);
    AUTO_CLOSE int fd = shm_open(answer.data, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0 || ftruncate64(fd, strtol(word, NULL, 10)) < 0 ||
        pwrite(fd, "\1", 1, COUNTS_OFFSET) < 0)
        return -errno;
    return 0;
}

static int add_to_count(const char *name, int64_t change) {
    int64_t count = 0;
    AUTO_CLOSE int fd = shm_open(name, O_RDWR, 0600);
    if (fd < 0 || pread(fd, &count, sizeof count, COUNTS_OFFSET) < 0)
        return -errno;
    count += change;
    text_printf(&answer, "%lld", (long long)count);
    return pwrite(fd, &count, sizeof count, COUNTS_OFFSET) < 0 ? -errno : 0;
}

static int do_count(Slot *slot, const char *word) {
    (void)slot;
    return add_to_count(word, 0);
}

static int do_drop(Slot *slot, const char *word) {
    (void)slot;
    return add_to_count(word, -1);
}

static int do_unlink(Slot *slot, const char *word) {
    (void)slot;
    return shm_unlink(word) < 0 ? -errno : 0;
}

static int reserve_segments(Slot *slot, size_t count) {
    free(slot->segments);
    free(slot->segment_fds);
    *slot = (Slot){.segment_count = count,
                   .segments = calloc(count, sizeof(CudaHandle)),
                   .segment_fds = calloc(count, sizeof(int))};
    return cuda.cuMemAddressReserve(&slot->address, count * GRANULE, 0, 0, 0);
}

static int map_segment(const Slot *slot, size_t index) {
    CudaAddress address = slot->address + index * GRANULE;
    CudaAccess access = {{CUDA_LOCATION_DEVICE, 0}, CUDA_ACCESS_READ_WRITE};
    CUDA_TRY(cuda.cuMemMap(address, GRANULE, 0, slot->segments[index], 0));
    return cuda.cuMemSetAccess(address, GRANULE, &access, 1);
}

/* The word is "COUNT,FIRST", and the segments begin with the bytes from FIRST up. The answer is the
 * pid and the descriptors, with commas between. */
static int do_export_segments(Slot *slot, const char *word) {
    char *first = NULL;
    CUDA_TRY(reserve_segments(slot, strtoul(word, &first, 10)));
    CudaAllocationProperties properties = cuda_allocation_properties(0, CUDA_HANDLE_POSIX_FD);
    text_printf(&answer, "%d", getpid());
    for (size_t i = 0; i < slot->segment_count; i++) {
        unsigned char byte = (unsigned char)(parse_byte(first + 1) + i);
        CUDA_TRY(cuda.cuMemCreate(&slot->segments[i], GRANULE, &properties, 0));
        CUDA_TRY(map_segment(slot, i));
        CUDA_TRY(cuda.cuMemsetD8Async(slot->address + i * GRANULE, byte, 1, NULL));
        CUDA_TRY(allocator_export(cuda.cuMemExportToShareableHandle, slot->segments[i],
                                  &slot->segment_fds[i]));
        text_printf(&answer, ",%d", slot->segment_fds[i]);
    }
    return cuda.cuStreamSynchronize(NULL);
}

static int do_free_segments(Slot *slot, const char *word) {
    (void)word;
    for (size_t i = 0; i < slot->segment_count; i++) {
        CUDA_TRY(cuda.cuMemUnmap(slot->address + i * GRANULE, GRANULE));
        if (slot->segment_fds[i] > 0 && close(slot->segment_fds[i]) < 0)
            return -errno;
        CUDA_TRY(cuda.cuMemRelease(slot->segments[i]));
    }
    return 0;
}

static int do_open_segments(Slot *slot, const char *word) {
    size_t count = 0;
    for (const char *at = word; (at = strchr(at + 1, ','));)
        count++;
    if (count == 0)
        return -EINVAL;
    CUDA_TRY(reserve_segments(slot, count));
    char *rest = NULL;
    AUTO_CLOSE int pidfd = (int)allocator_syscall(PIDFD_OPEN, strtol(word, &rest, 10), 0);
    if (pidfd < 0)
        return -errno;
    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int fd = (int)allocator_syscall(PIDFD_GETFD, pidfd, strtol(rest + 1, &rest, 10));
        if (fd < 0)
            return -errno;
        CUDA_TRY(cuda_import_fd(&cuda, fd, &slot->segments[i]));
        CUDA_TRY(map_segment(slot, i));
    }
    return 0;
}

/* Exports the slot's first segment as NCCL would, and succeeds if it gets a real descriptor. */
static int do_export_fd(Slot *slot, const char *word) {
    (void)word;
    AUTO_CLOSE int fd = -1;
    CUDA_TRY(cuda.cuMemExportToShareableHandle(&fd, slot->segments[0], CUDA_HANDLE_POSIX_FD, 0));
    return fcntl(fd, F_GETFD) < 0 ? -errno : 0;
}

/* The child does nothing, and ends when nobody reads the answers any more. */
static int do_fork(Slot *slot, const char *word) {
    (void)slot, (void)word;
    pid_t child = fork();
    if (child != 0)
        return child < 0 ? -errno : 0;
    poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, HOLD_MS);
    _exit(0);
}

static int do_exec(Slot *slot, const char *word) {
    (void)slot, (void)word;
    execv("/proc/self/exe", arguments);
    return -errno;
}

/* Puts a file of its own in the place of each socket, as a program that closes what it does not
 * know and then opens files would. Answers with their number. */
static int do_replace_sockets(Slot *slot, const char *word) {
    (void)slot;
    int file = open(word, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int count = 0;
    for (int fd = STDERR_FILENO + 1; file >= 0 && fd < 256; fd++) {
        int type = 0;
        socklen_t size = sizeof type;
        if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM)
            count += dup2(file, fd) == fd;
    }
    text_printf(&answer, "%d", count);
    return file < 0 ? -errno : 0;
}

static const struct {
    const char *name;
    int (*run)(Slot *slot, const char *word);
} commands[] = {
    {"alloc", do_alloc},
    {"write", do_write},
    {"read", do_read},
    {"free", do_free},
    {"free-unseen", do_free_unseen},
    {"fail-to-free", do_fail_to_free},
    {"export", do_export},
    {"export-more", do_export_more},
    {"open", do_open},
    {"close", do_close},
    {"make-event", do_make_event},
    {"export-event", do_export_event},
    {"open-event", do_open_event},
    {"record", do_record},
    {"query", do_query},
    {"wait", do_wait},
    {"hold", do_hold},
    {"make-counts", do_make_counts},
    {"count", do_count},
    {"drop", do_drop},
    {"unlink", do_unlink},
    {"export-segments", do_export_segments},
    {"free-segments", do_free_segments},
    {"open-segments", do_open_segments},
    {"export-fd", do_export_fd},
    {"fork", do_fork},
    {"exec", do_exec},
    {"replace-sockets", do_replace_sockets},
};

static int start_cuda(void) {
    CudaContext *context = NULL;
    CUDA_TRY(cuda.cuInit(0));
    CUDA_TRY(cuda.cuDevicePrimaryCtxRetain(&context, 0));
    return cuda.cuCtxSetCurrent(context);
}

typedef struct {
    const char *name;
    const char *word;
    Slot *slot;
    pthread_t thread;
    int result;
    Text answer;
} Job;

static int run_job(const Job *job) {
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(job->name, command->name))
            return command->run(job->slot, job->word);
    return -ENOSYS;
}

static void *run_job_on_thread(void *context) {
    Job *job = context;
    job->result = start_cuda() == CUDA_OK ? run_job(job) : -EIO;
    job->answer = answer;
    return NULL;
}

/* Gives a thread to each slot, and puts ';' between their answers. */
static int run_for_all_slots(Job job) {
    Job jobs[SLOTS];
    for (size_t i = 0; i < SLOTS; i++) {
        jobs[i] = job;
        jobs[i].slot = &slots[i];
        if (pthread_create(&jobs[i].thread, NULL, run_job_on_thread, &jobs[i]) != 0)
            abort();
    }
    int result = 0;
    FOR_EACH_ELEMENT (done, jobs) {
        pthread_join(done->thread, NULL);
        text_separate(&answer, ";");
        text_append(&answer, text_string(&done->answer));
        text_release(&done->answer);
        result = result != 0 ? result : done->result;
    }
    return result;
}

static int run_line(char *line) {
    Job job = {.name = strsep(&line, " \n")};
    const char *slot = string_or(strsep(&line, " \n"), "");
    job.slot = &slots[strtoul(slot, NULL, 10) % SLOTS];
    job.word = string_or(strsep(&line, "\n"), "");
    return string_equal(slot, "all") ? run_for_all_slots(job) : run_job(&job);
}

int main(int argc, char **argv) {
    if (argc != 3 || !freopen(argv[2], "a", stderr))
        return 2;
    arguments = argv;
    load_driver(argv[1]);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (int result = start_cuda();; result = run_line(line)) {
        printf("{\"result\": %d, \"text\": \"%s\"}\n", result, text_string(&answer));
        fflush(stdout);
        text_truncate(&answer, 0);
        if (getline(&line, &capacity, stdin) < 0)
            break;
    }
    is_held = false;
    return 0;
}

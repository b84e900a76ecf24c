/* nccl-agent PLUGIN VERSION plays NCCL's part in one rank, with the plugin's table of that version.
 *
 * It reads one command from each line, and answers with JSON that has NCCL's `result` and what the
 * plugin has logged. A command's first argument numbers a slot, which has an end of a connection
 * and a buffer. */
#include <dlfcn.h>
#include <stdio.h>

#include "client/nccl/nccl_abi.h"
#include "common/clock.h"
#include "common/driver/cuda_driver.h"
#include "common/hex.h"
#include "proto/varlink/writer.h"

#define SLOTS_MAX 16
#define WORDS_MAX 32
#define STEPS 8
#define PATIENCE_MS 60000
#define WRONG_DATA 100
#define GAVE_UP 101

typedef struct {
    void *listener;
    void *end;
    char *buffer;
    size_t size;
    void *memory;
    void *request;
    bool is_sender;
    bool is_host;
} Slot;

static const NcclNetV8 *v8;
static const NcclNetV11 *v11;
#define NET(function) (v8 ? v8->function : v11->function)

static Cuda cuda;
static Slot slots[SLOTS_MAX];
static Text logged;
static Writer answer;

PRINTF_LIKE(5, 6)
static void keep_line(int level, unsigned long subsystems, const char *file, int line,
                      const char *format, ...) {
    (void)level, (void)subsystems, (void)file, (void)line;
    va_list values;
    va_start(values, format);
    text_vprintf(&logged, format, values);
    va_end(values);
    text_append(&logged, "\n");
}

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "nccl-agent: cannot %s\n", what);
        exit(2);
    }
}

static size_t number(const char *word) {
    require(word, "do without an argument");
    return strtoull(word, NULL, 0);
}

/* Logs each device's name and GUID. */
static int run_devices(Slot *slot, char **words) {
    (void)slot, (void)words;
    int count = 0;
    int result = NET(count_devices)(&count);
    for (int device = 0; result == 0 && device < count; device++) {
        NcclPropertiesV8 older = {0};
        NcclPropertiesV11 newer = {0};
        result = v8 ? v8->get_properties(device, &older) : v11->get_properties(device, &newer);
        text_printf(&logged, "%s %d\n", v8 ? older.name : newer.name,
                    (int)(v8 ? older.guid : newer.guid));
    }
    return result;
}

static int run_listen(Slot *slot, char **words) {
    (void)words;
    char handle[NCCL_HANDLE_BYTES];
    int result =
        v8 ? v8->listen(0, handle, &slot->listener) : v11->listen(NULL, 0, handle, &slot->listener);
    writer_hex(&answer, map_key("handle"), handle, sizeof handle);
    return result;
}

static int run_connect(Slot *slot, char **words) {
    char handle[NCCL_HANDLE_BYTES];
    require(words[0] && hex_decode(words[0], sizeof handle, handle) == 0, "read the handle");
    slot->is_sender = true;
    return v8 ? v8->connect(0, handle, &slot->end, NULL)
              : v11->connect(NULL, 0, handle, &slot->end, NULL);
}

static int run_accept(Slot *slot, char **words) {
    (void)words;
    int result = NCCL_SUCCESS;
    for (uint64_t end = now_ms() + PATIENCE_MS; result == 0 && !slot->end; usleep(100))
        result = now_ms() < end ? NET(accept)(slot->listener, &slot->end, NULL) : GAVE_UP;
    NET(close_listener)(MOVE(slot->listener));
    return result;
}

static char *allocate_on_gpu(size_t size, int handle_types) {
    CudaAllocationProperties properties = cuda_allocation_properties(0, handle_types);
    CudaAccess access = {{CUDA_LOCATION_DEVICE, 0}, CUDA_ACCESS_READ_WRITE};
    CudaHandle handle = 0;
    CudaAddress address = 0;
    require(!cuda.cuMemCreate(&handle, size, &properties, 0) &&
                !cuda.cuMemAddressReserve(&address, size, 0, 0, 0) &&
                !cuda.cuMemMap(address, size, 0, handle, 0) &&
                !cuda.cuMemSetAccess(address, size, &access, 1) && !cuda.cuMemRelease(handle),
            "allocate");
    return (char *)(uintptr_t)address;
}

/* register SLOT gpu|host|private SIZE, or register SLOT of OTHER for another slot's buffer. */
static int run_register(Slot *slot, char **words) {
    slot->size = number(words[1]);
    slot->is_host = string_equal(words[0], "host");
    if (string_equal(words[0], "of")) {
        const Slot *other = &slots[slot->size % SLOTS_MAX];
        slot->buffer = other->buffer;
        slot->size = other->size;
        slot->is_host = other->is_host;
    } else if (slot->is_host) {
        slot->buffer = malloc(slot->size);
    } else {
        slot->buffer =
            allocate_on_gpu(slot->size, string_equal(words[0], "gpu") ? CUDA_HANDLE_POSIX_FD : 0);
    }
    return NET(register_memory)(slot->end, slot->buffer, slot->size,
                                slot->is_host ? NCCL_MEMORY_HOST : NCCL_MEMORY_CUDA, &slot->memory);
}

static int run_deregister(Slot *slot, char **words) {
    (void)words;
    return NET(deregister_memory)(slot->end, MOVE(slot->memory));
}

static int run_free(Slot *slot, char **words) {
    (void)words;
    return cuda.cuMemUnmap((uintptr_t)MOVE(slot->buffer), slot->size);
}

static int run_close(Slot *slot, char **words) {
    (void)words;
    return (slot->is_sender ? NET(close_sender) : NET(close_receiver))(MOVE(slot->end));
}

static int post(Slot *slot, size_t offset, size_t size, void **request) {
    void *data = slot->buffer + offset;
    int tag = 0;
    if (slot->is_sender)
        return v8 ? v8->send(slot->end, data, (int)size, tag, slot->memory, request)
                  : v11->send(slot->end, data, size, tag, slot->memory, NULL, request);
    return v8 ? v8->receive(slot->end, 1, &data, &(int){(int)size}, &tag, &slot->memory, request)
              : v11->receive(slot->end, 1, &data, &size, &tag, &slot->memory, NULL, request);
}

static int await(void *request, int *size) {
    int result = NCCL_SUCCESS;
    int is_done = 0;
    for (uint64_t end = now_ms() + PATIENCE_MS; result == 0 && !is_done; usleep(is_done ? 0 : 50))
        result = now_ms() < end ? NET(test)(request, &is_done, size) : GAVE_UP;
    return result;
}

/* post SLOT OFFSET SIZE */
static int run_post(Slot *slot, char **words) {
    return post(slot, number(words[0]), number(words[1]), &slot->request);
}

static int run_await(Slot *slot, char **words) {
    (void)words;
    return await(slot->request, NULL);
}

static int run_test(Slot *slot, char **words) {
    (void)words;
    int is_done = 0;
    int result = NET(test)(slot->request, &is_done, NULL);
    writer_bool(&answer, map_key("is_done"), is_done);
    return result;
}

/* become SLOT UID makes gdrd take this rank for another workload. */
static int run_become(Slot *slot, char **words) {
    (void)slot;
    return seteuid((uid_t)number(words[0]));
}

static void move_bytes(const Slot *slot, size_t offset, char *bytes, size_t size, bool is_write) {
    char *place = slot->buffer + offset;
    if (slot->is_host)
        memcpy(is_write ? place : bytes, is_write ? bytes : place, size);
    else if (is_write)
        require(!cuda.cuMemcpyHtoD_v2((uintptr_t)place, bytes, size) &&
                    !cuda.cuStreamSynchronize(NULL),
                "write");
    else
        require(!cuda.cuMemcpyDtoH_v2(bytes, (uintptr_t)place, size), "read");
}

/* The byte after a message differs at the two ends, so that a copy of too much is noticed. */
static char *make_message(size_t index, size_t size, bool is_sender) {
    char *bytes = malloc(size + 1);
    require(bytes, "allocate");
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)((i + index) % 251);
    bytes[size] = is_sender ? 's' : 'r';
    return bytes;
}

/* Each step has an eighth of the buffer, and two messages of three begin at an odd address. */
static size_t offset_of_step(const Slot *slot, size_t index) {
    return index % STEPS * (slot->size / STEPS) + (index % 3 != 0);
}

static int begin_message(Slot *slot, size_t index, size_t size, void **request) {
    size_t offset = offset_of_step(slot, index);
    AUTO_FREE char *bytes =
        make_message(slot->is_sender ? index : index + 1, size, slot->is_sender);
    move_bytes(slot, offset, bytes, size + 1, true);
    return post(slot, offset, slot->is_sender ? size : slot->size / STEPS - 1, request);
}

static int end_message(const Slot *slot, size_t index, size_t size, void *request) {
    int reported = -1;
    int result = await(request, &reported);
    if (result != 0 || slot->is_sender)
        return result;
    AUTO_FREE char *expected = make_message(index, size, false);
    AUTO_FREE char *found = malloc(size + 1);
    require(found, "allocate");
    move_bytes(slot, offset_of_step(slot, index), found, size + 1, false);
    return (size_t)reported == size && memcmp(found, expected, size + 1) == 0 ? 0 : WRONG_DATA;
}

/* stream SLOT COUNT SIZE... sends or checks COUNT messages, eight at a time, with these sizes. */
static int run_stream(Slot *slot, char **words) {
    size_t count = number(*words++);
    size_t size_count = 1;
    while (words[size_count])
        size_count++;
    void *requests[STEPS] = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < count + STEPS; i++) {
        if (i >= STEPS)
            result = end_message(slot, i - STEPS, number(words[(i - STEPS) % size_count]),
                                 requests[i % STEPS]);
        if (result == 0 && i < count)
            result = begin_message(slot, i, number(words[i % size_count]), &requests[i % STEPS]);
    }
    return result;
}

/* The child lasts until the test closes the pipe that it has inherited as standard input. */
static int run_fork(Slot *slot, char **words) {
    (void)slot, (void)words;
    if (fork() == 0) {
        while (getchar() != EOF)
            continue;
        _exit(0);
    }
    return 0;
}

static int run_command(char **words) {
    static const struct {
        const char *name;
        int (*run)(Slot *slot, char **words);
    } commands[] = {
        {"devices", run_devices}, {"listen", run_listen},     {"connect", run_connect},
        {"accept", run_accept},   {"register", run_register}, {"deregister", run_deregister},
        {"free", run_free},       {"close", run_close},       {"post", run_post},
        {"await", run_await},     {"test", run_test},         {"become", run_become},
        {"stream", run_stream},   {"fork", run_fork}};
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(words[0], command->name))
            return command->run(&slots[number(words[1]) % SLOTS_MAX], words + 2);
    require(false, "understand the command");
    return 0;
}

static void start(const char *path, const char *version) {
    Error error;
    CudaContext *context = NULL;
    require(cuda_load(&cuda, SEARCH_LOADER_PATH, &error) == 0 && !cuda.cuInit(0) &&
                !cuda.cuDevicePrimaryCtxRetain(&context, 0) && !cuda.cuCtxSetCurrent(context),
            "start CUDA");
    void *plugin = dlopen(path, RTLD_NOW);
    require(plugin, "load the plugin");
    void *unused = NULL;
    if (string_equal(version, "8"))
        v8 = dlsym(plugin, "ncclNetPlugin_v8");
    else
        v11 = dlsym(plugin, "ncclNetPlugin_v11");
    require(v8 ? !v8->init(keep_line) : v11 && !v11->init(&unused, 1, NULL, keep_line, NULL),
            "start the plugin");
}

int main(int argc, char **argv) {
    require(argc == 3, "do without PLUGIN and VERSION");
    start(argv[1], argv[2]);
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        char *words[WORDS_MAX + 1] = {strtok(line, " \n")};
        for (size_t i = 1; i < WORDS_MAX; i++)
            words[i] = strtok(NULL, " \n");
        writer_reset(&answer);
        writer_begin_object(&answer, NO_KEY);
        writer_uint(&answer, map_key("result"), (uint64_t)run_command(words));
        writer_string(&answer, map_key("log"), text_string(&logged));
        writer_end_object(&answer);
        text_truncate(&logged, 0);
        puts(text_string(&answer.text));
        fflush(stdout);
    }
    return 0;
}

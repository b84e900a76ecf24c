/* bench-calls gpu | lookup SOCKET SOCKET: times the library's calls in turn with their baselines,
 * and prints a name and nanoseconds for each. */
#include <stdio.h>
#include <sys/mman.h>

#include "client/lib/share/lookup.h"
#include "common/clock.h"
#include "tests/bench/bare_server.h"

#define SIZE (1024 * MIB)
#define GPU_ROUNDS 200
#define LOOKUP_ROUNDS 20000
#define MUST(call) must((int)(call), #call)

static gdrclient_error *error;
static const Cuda *cuda;
static struct timespec started;

static void must(int result, const char *call) {
    if (result == 0)
        return;
    fprintf(stderr, "%s gave %d: %s\n", call, result, gdrclient_error_message(error));
    exit(1);
}

static void start(void) {
    clock_gettime(CLOCK_MONOTONIC, &started);
}

static void stop(const char *name) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%s %ld\n", name,
           (now.tv_sec - started.tv_sec) * 1000000000 + now.tv_nsec - started.tv_nsec);
}

static CudaAddress map(CudaHandle handle) {
    CudaAddress address = 0;
    CudaAccess access = {cuda_allocation_properties(0, CUDA_HANDLE_POSIX_FD).location,
                         CUDA_ACCESS_READ_WRITE};
    MUST(cuda->cuMemAddressReserve(&address, SIZE, 0, 0, 0));
    MUST(cuda->cuMemMap(address, SIZE, 0, handle, 0));
    MUST(cuda->cuMemSetAccess(address, SIZE, &access, 1));
    MUST(cuda->cuMemRelease(handle));
    return address;
}

static void unmap(CudaAddress address) {
    MUST(cuda->cuMemUnmap(address, SIZE));
    MUST(cuda->cuMemAddressFree(address, SIZE));
}

static CudaAddress create(int *ret_fd) {
    CudaAllocationProperties properties = cuda_allocation_properties(0, CUDA_HANDLE_POSIX_FD);
    CudaHandle handle = 0;
    MUST(cuda->cuMemCreate(&handle, SIZE, &properties, 0));
    MUST(cuda->cuMemExportToShareableHandle(ret_fd, handle, CUDA_HANDLE_POSIX_FD, 0));
    return map(handle);
}

static gdrclient_buffer *publish(gdrclient *client, const char *name) {
    gdrclient_buffer *buffer = NULL;
    MUST(gdrclient_alloc(client, 0, SIZE, NULL, &buffer, &error));
    stop("publish-allocating");
    MUST(gdrclient_publish(client, buffer, name, NULL, &error));
    return buffer;
}

/* The pauses let the driver finish with what was freed, which would count against the next. */
static void time_publishing(gdrclient *client) {
    for (int round = 0; round < GPU_ROUNDS; round++) {
        start();
        gdrclient_buffer *buffer = publish(client, "fresh");
        stop(round == 0 ? "publish-cold" : "publish");
        MUST(gdrclient_withdraw(client, "fresh", NULL, &error));
        gdrclient_release(buffer);
        usleep(5000);
        int fd = -1;
        start();
        CudaAddress address = create(&fd);
        stop("publish-baseline");
        close(fd);
        unmap(address);
        usleep(5000);
    }
}

/* Each of the two follows the other's unmapping and one pause, so that neither finds the driver's
 * code colder than the other does. */
static void time_importing(gdrclient *client, int bare) {
    for (int round = 0; round < GPU_ROUNDS; round++) {
        gdrclient_buffer *buffer = NULL;
        start();
        MUST(gdrclient_import(client, "kept", 0, NULL, &buffer, &error));
        stop("import");
        gdrclient_release(buffer);
        CudaHandle handle = 0;
        usleep(200);
        start();
        int fd = bare_server_ask(bare);
        MUST(cuda_import_fd(cuda, fd, &handle));
        close(fd);
        CudaAddress address = map(handle);
        stop("import-baseline");
        unmap(address);
        usleep(200);
    }
}

/* This is the part of an import, and of its baseline, that is spent waiting for the other process.
 */
static void time_asking(gdrclient *client, int bare) {
    for (int round = 0; round < GPU_ROUNDS; round++) {
        Lookup lookup;
        Error problem;
        start();
        AUTO_OPERATION operation = operation_begin(client, NULL);
        MUST(lookup_make(&lookup, &operation, "kept", 0, options_or_defaults(NULL), &problem));
        stop("import-asking");
        lookup_release(&lookup);
        usleep(200);
        start();
        int fd = bare_server_ask(bare);
        stop("import-asking-baseline");
        close(fd);
        usleep(200);
    }
}

static void time_copying(gdrclient *client, CudaAddress source) {
    gdrclient_buffer *buffer = NULL;
    MUST(gdrclient_alloc(client, 0, SIZE, NULL, &buffer, &error));
    for (int round = 0; round < GPU_ROUNDS; round++) {
        /* In runs of ten, since the GPU takes time to switch between two processes. */
        bool is_brokered = round / 10 % 2 == 0;
        start();
        if (is_brokered) {
            MUST(gdrclient_copy_from(client, "kept", 0, buffer, 0, SIZE, NULL, &error));
        } else {
            MUST(cuda->cuMemcpyDtoD_v2((uintptr_t)gdrclient_buffer_address(buffer), source, SIZE));
            MUST(cuda->cuStreamSynchronize(NULL));
        }
        stop(is_brokered ? "copy" : "copy-baseline");
        if (!is_brokered)
            continue;
        start();
        MUST(gdrclient_copy_from(client, "kept", 0, buffer, 0, 1, NULL, &error));
        stop("copy-one-byte");
    }
    gdrclient_release(buffer);
}

static void time_gpu(int bare) {
    Error problem;
    gdrclient *client = NULL;
    CudaContext *context = NULL;
    MUST(cuda_get(&cuda, &problem));
    MUST(cuda->cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuda->cuCtxSetCurrent(context));
    MUST(gdrclient_open(NULL, &client, &error));
    time_publishing(client);
    int fd = -1;
    CudaAddress source = create(&fd);
    bare_server_give(bare, fd);
    start();
    gdrclient_release(publish(client, "kept"));
    time_importing(client, bare);
    time_asking(client, bare);
    time_copying(client, source);
    gdrclient_close(client);
}

static void time_lookups(int bare, char **sockets) {
    static const char *const names[] = {"lookup", "lookup-crowded"};
    gdrclient *clients[2];
    for (size_t i = 0; i < 2; i++) {
        setenv("GDRD_SOCKET", sockets[i], true);
        MUST(gdrclient_open(NULL, &clients[i], &error));
    }
    bare_server_give(bare, memfd_create("bare", 0));
    for (int round = 0; round < LOOKUP_ROUNDS; round++) {
        for (size_t i = 0; i < 2; i++) {
            Lookup lookup;
            Error problem;
            start();
            AUTO_OPERATION operation = operation_begin(clients[i], NULL);
            MUST(lookup_make(&lookup, &operation, "5", GDRCLIENT_HOST, options_or_defaults(NULL),
                             &problem));
            lookup_release(&lookup);
            stop(names[i]);
        }
        start();
        MUST(close(bare_server_ask(bare)));
        stop("lookup-baseline");
    }
}

int main(int argc, char **argv) {
    int bare = bare_server_start();
    if (argc == 4 && string_equal(argv[1], "lookup"))
        time_lookups(bare, argv + 2);
    else if (argc == 2 && string_equal(argv[1], "gpu"))
        time_gpu(bare);
    else
        return 2;
    return 0;
}

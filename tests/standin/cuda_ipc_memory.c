/* The stand-in libcuda's handles for the memory of cuMemAlloc(). See cuda_ipc.h. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tests/standin/cuda_allocations.h"
#include "tests/standin/cuda_ipc.h"

#define OBJECTS_MAX 4096

typedef union {
    CudaIpcHandle opaque;
    struct {
        uint64_t moved_pid;
        uint64_t pid;
        uint64_t size;
        uint64_t unused[2];
        uint64_t serial;
        uint32_t client;
        uint32_t object;
    };
} MemoryHandle;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} OneFd;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const Allocation *objects[OBJECTS_MAX];
static uint32_t client; /* It names this process's socket, and is 0 until there is one. */
static int listener = -1;

static void close_listener(void) {
    fd_close(&listener);
}

static struct sockaddr_un address_of(uint32_t number) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *folder = getenv("STANDIN_IPC");
    snprintf(address.sun_path + !folder, sizeof address.sun_path - 1, "%s/standin-%x",
             string_or(folder, ""), number);
    return address;
}

static void send_object(int peer) {
    uint32_t object = OBJECTS_MAX;
    if (recv(peer, &object, sizeof object, 0) != sizeof object || object >= OBJECTS_MAX)
        return;
    OneFd control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&object, sizeof object},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    pthread_mutex_lock(&mutex);
    if (objects[object]) {
        memcpy(CMSG_DATA(&control.header), &objects[object]->fd, sizeof(int));
        sendmsg(peer, &message, MSG_NOSIGNAL);
    }
    pthread_mutex_unlock(&mutex);
}

static void *serve(void *unused) {
    for (int peer; (peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(peer))
        send_object(peer);
    return unused;
}

static bool start_serving(void) {
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0 || getrandom(&client, sizeof client, 0) < 0)
        return false;
    struct sockaddr_un address = address_of(client);
    if (bind(listener, &address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
        return false;
    chmod(address.sun_path, 0666);
    pthread_atfork(NULL, NULL, close_listener);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started && pthread_detach(thread) == 0;
}

/* Returns OBJECTS_MAX if there is none. */
static uint32_t find_object(const Allocation *allocation) {
    uint32_t object = 0;
    while (object < OBJECTS_MAX && objects[object] != allocation)
        object++;
    return object;
}

CudaResult cuIpcGetMemHandle(CudaIpcHandle *handle, CudaAddress address) {
    CudaResult fault = machine_fault("cuIpcGetMemHandle");
    if (fault != CUDA_OK)
        return fault;
    const Allocation *allocation = standin_find_allocation(address);
    if (!allocation || !allocation->is_legacy || allocation->is_imported)
        return CUDA_INVALID_VALUE;
    MemoryHandle own = {0};
    pthread_mutex_lock(&mutex);
    bool is_served = client != 0 || start_serving();
    own.object = find_object(allocation);
    if (own.object == OBJECTS_MAX && (own.object = find_object(NULL)) < OBJECTS_MAX)
        objects[own.object] = allocation;
    pthread_mutex_unlock(&mutex);
    if (!is_served || own.object == OBJECTS_MAX)
        return CUDA_OPERATING_SYSTEM;
    *(standin_layout_is("moved") ? &own.moved_pid : &own.pid) = (uint64_t)getpid();
    own.size = allocation->size;
    own.serial = allocation->buffer_id;
    own.client = client;
    *handle = own.opaque;
    return standin_state();
}

static CudaResult receive_object(const MemoryHandle *handle, int *ret) {
    struct sockaddr_un address = address_of(handle->client);
    uint32_t object = handle->object;
    OneFd control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&object, sizeof object},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    AUTO_CLOSE int peer = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (peer < 0 || connect(peer, &address, sizeof address) < 0)
        return CUDA_INVALID_HANDLE;
    if (send(peer, &object, sizeof object, MSG_NOSIGNAL) < 0 ||
        recvmsg(peer, &message, MSG_CMSG_CLOEXEC) <= 0 || message.msg_controllen == 0)
        return CUDA_INVALID_VALUE;
    memcpy(ret, CMSG_DATA(&control.header), sizeof *ret);
    return CUDA_OK;
}

CudaResult cuIpcOpenMemHandle_v2(CudaAddress *address, CudaIpcHandle handle, unsigned flags) {
    (void)flags;
    MemoryHandle theirs = {handle};
    uint64_t pid = standin_layout_is("moved") ? theirs.moved_pid : theirs.pid;
    if (standin_current_device() < 0 || pid == (uint64_t)getpid())
        return CUDA_INVALID_CONTEXT;
    AUTO_CLOSE int fd = -1;
    CudaResult result = receive_object(&theirs, &fd);
    if (result != CUDA_OK)
        return result;
    CudaHandle imported = 0;
    result = cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd, CUDA_HANDLE_POSIX_FD);
    if (result != CUDA_OK)
        return result;
    Allocation *allocation = allocation_of(imported);
    allocation->is_legacy = true;
    size_t size = allocation->size;
    CudaAccess access = {{CUDA_LOCATION_DEVICE, standin_current_device()}, CUDA_ACCESS_READ_WRITE};
    result = cuMemAddressReserve(address, size, 0, 0, 0);
    if (result == CUDA_OK)
        result = cuMemMap(*address, size, 0, imported, 0);
    cuMemRelease(imported);
    return result == CUDA_OK ? cuMemSetAccess(*address, size, &access, 1) : result;
}

CudaResult cuIpcOpenMemHandle(CudaAddress *address, CudaIpcHandle handle, unsigned flags) {
    return cuIpcOpenMemHandle_v2(address, handle, flags);
}

static CudaResult unmap_legacy(CudaAddress address, bool is_imported) {
    const Allocation *allocation = standin_find_allocation(address);
    if (!allocation || !allocation->is_legacy || allocation->is_imported != is_imported)
        return CUDA_INVALID_VALUE;
    size_t size = allocation->size;
    pthread_mutex_lock(&mutex);
    uint32_t object = find_object(allocation);
    if (object < OBJECTS_MAX)
        objects[object] = NULL;
    pthread_mutex_unlock(&mutex);
    CudaResult result = cuMemUnmap(address, size);
    if (result == CUDA_OK && !is_imported)
        cuMemRelease((uintptr_t)allocation);
    return result == CUDA_OK ? cuMemAddressFree(address, size) : result;
}

CudaResult cuIpcCloseMemHandle(CudaAddress address) {
    return unmap_legacy(address, true);
}

CudaResult cuMemFree_v2(CudaAddress address) {
    CudaResult result = standin_drain();
    return result == CUDA_OK ? unmap_legacy(address, false) : result;
}

#include "client/gdrctl/verify/ipc_mechanisms.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "client/gdrctl/verify/trial_buffer.h"
#include "common/io.h"
#include "proto/formats/gdrctl.h"

/* PyTorch gives its file of reference counts such a name, and this size. */
#define COUNTS_FILE "/torch_1_2718281828_0"
#define COUNTS_FILE_BYTES 80064

/* These have the same numbers on every architecture, but older headers lack them. */
#define SYSCALL_PIDFD_OPEN 434
#define SYSCALL_PIDFD_GETFD 438

#define NOT_CARRIED                                                                                \
    "The preload cannot do this here. Run the command again with GDRD_SHARE_LOG=1 to see why."

/* What PyTorch sends for each allocation of an expandable segment. */
typedef struct {
    pid_t pid;
    int fd;
    size_t size;
} SegmentHandle;

static int check(const IpcSide *side, CudaResult result, const char *action, Error *error) {
    if (result == CUDA_OK)
        return 0;
    if (result == CUDA_NOT_SUPPORTED)
        return error_set(error, ERROR_NO_ROUTE, "Share through libgdrclient instead.",
                         "this GPU or platform does not let a process %s", action);
    return error_set(error, ERROR_DRIVER_FAILED, NOT_CARRIED, "cannot %s: %s", action,
                     cuda_result_name(side->cuda, result));
}

static int fail_with_errno(const char *action, Error *error) {
    return error_set(error, ERROR_SYSTEM, NOT_CARRIED, "cannot %s: %s", action, strerror(errno));
}

static int send_to_peer(const IpcSide *side, const void *bytes, size_t size, Error *error) {
    int r = fd_write_all(side->peer, bytes, size);
    return r < 0 ? error_set_errno(error, r, "write to the trial's other process") : 0;
}

static int receive_from_peer(const IpcSide *side, void *bytes, size_t size, Error *error) {
    if (fd_read_full(side->peer, bytes, size) != (ssize_t)size)
        return error_set_errno(error, EPIPE, "read from the trial's other process");
    return 0;
}

static const uint8_t *pattern(void) {
    static uint8_t bytes[TRIAL_BYTES];
    trial_fill_pattern(bytes);
    return bytes;
}

static int compare_with_pattern(const void *bytes, size_t size, Error *error) {
    if (memcmp(bytes, pattern(), size) == 0)
        return 0;
    return error_set(error, ERROR_DRIVER_FAILED, "Do not use the preload with this driver.",
                     "the handle opened, but its bytes are wrong");
}

/* A copy from pageable memory may return before it has arrived. */
static CudaResult fill_gpu_memory(const IpcSide *side, CudaAddress address) {
    CUDA_TRY(side->cuda->cuMemcpyHtoD_v2(address, pattern(), TRIAL_BYTES));
    return side->cuda->cuCtxSynchronize();
}

static int check_gpu_memory(const IpcSide *side, CudaAddress address, Error *error) {
    static uint8_t found[TRIAL_BYTES];
    int r = check(side, side->cuda->cuMemcpyDtoH_v2(found, address, sizeof found),
                  "read the shared memory", error);
    return r < 0 ? r : compare_with_pattern(found, sizeof found, error);
}

static CudaResult make_memory_handle(const IpcSide *side, CudaIpcHandle *ret) {
    CudaAddress address = 0;
    CUDA_TRY(side->cuda->cuMemAlloc_v2(&address, TRIAL_BYTES));
    CUDA_TRY(fill_gpu_memory(side, address));
    return side->cuda->cuIpcGetMemHandle(ret, address);
}

static int export_memory(const IpcSide *side, Error *error) {
    CudaIpcHandle handle;
    int r = check(side, make_memory_handle(side, &handle), "make a memory handle", error);
    return r < 0 ? r : send_to_peer(side, &handle, sizeof handle, error);
}

static int import_memory(const IpcSide *side, Error *error) {
    CudaIpcHandle handle;
    int r = receive_from_peer(side, &handle, sizeof handle, error);
    if (r < 0)
        return r;
    CudaAddress address = 0;
    r = check(side, side->cuda->cuIpcOpenMemHandle_v2(&address, handle, CUDA_IPC_PEER_ACCESS),
              "open the memory handle", error);
    return r < 0 ? r : check_gpu_memory(side, address, error);
}

/* This holds a stream up until the importer writes a byte, or ends. */
static void await_importer(void *side) {
    char byte;
    (void)fd_read_full(((const IpcSide *)side)->peer, &byte, 1);
}

static CudaResult make_pending_event(const IpcSide *side, CudaIpcHandle *ret) {
    const Cuda *cuda = side->cuda;
    CudaEvent *event = NULL;
    void *stream = NULL;
    CUDA_TRY(cuda->cuEventCreate(&event, CUDA_EVENT_INTERPROCESS | CUDA_EVENT_DISABLE_TIMING));
    CUDA_TRY(cuda->cuIpcGetEventHandle(ret, event));
    CUDA_TRY(cuda->cuStreamCreate(&stream, CUDA_STREAM_NON_BLOCKING));
    CUDA_TRY(cuda->cuLaunchHostFunc(stream, await_importer, (void *)side));
    return cuda->cuEventRecord(event, stream);
}

static int export_event(const IpcSide *side, Error *error) {
    CudaIpcHandle handle;
    int r = check(side, make_pending_event(side, &handle), "make an event handle", error);
    return r < 0 ? r : send_to_peer(side, &handle, sizeof handle, error);
}

/* An event that opens but is not the exporter's would be complete too early, or never. */
static int import_event(const IpcSide *side, Error *error) {
    CudaIpcHandle handle;
    int r = receive_from_peer(side, &handle, sizeof handle, error);
    if (r < 0)
        return r;
    CudaEvent *event = NULL;
    r = check(side, side->cuda->cuIpcOpenEventHandle(&event, handle), "open the event handle",
              error);
    if (r < 0)
        return r;
    if (side->cuda->cuEventQuery(event) == CUDA_OK)
        return error_set(error, ERROR_DRIVER_FAILED, "Do not use the preload with this driver.",
                         "the event is complete before the exporter's work is");
    r = send_to_peer(side, "", 1, error);
    if (r < 0)
        return r;
    return check(side, side->cuda->cuEventSynchronize(event), "wait for the event", error);
}

/* Before glibc 2.34, shm_open() is in librt, which gdrctl does without. The preload brings it. */
static int open_counts(int flags) {
    __typeof__(shm_open) *open_shared = dlsym(RTLD_DEFAULT, "shm_open");
    errno = ENOSYS;
    return open_shared ? open_shared(COUNTS_FILE, flags, 0600) : -1;
}

/* PyTorch makes the file when it has exported its first tensor's memory. */
static int export_counts(const IpcSide *side, Error *error) {
    int r = export_memory(side, error);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open_counts(O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0 || ftruncate(fd, COUNTS_FILE_BYTES) < 0 ||
        fd_write_all(fd, pattern(), COUNTS_FILE_BYTES) < 0)
        return fail_with_errno("make a file of counts", error);
    return 0;
}

/* It opens the file when it drops a tensor whose memory it has opened. */
static int import_counts(const IpcSide *side, Error *error) {
    int r = import_memory(side, error);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open_counts(O_RDWR);
    if (fd < 0)
        return fail_with_errno("open the exporter's file of counts", error);
    const void *counts = mmap(NULL, COUNTS_FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (counts == MAP_FAILED)
        return fail_with_errno("map the exporter's file of counts", error);
    return compare_with_pattern(counts, COUNTS_FILE_BYTES, error);
}

static int export_segment(const IpcSide *side, Error *error) {
    const Cuda *cuda = side->cuda;
    SegmentHandle segment = {.pid = getpid()};
    CudaHandle allocation = 0;
    void *address = NULL;
    int r = trial_create_allocation(cuda, side->device, &allocation, &segment.size, error);
    if (r < 0)
        return r;
    r = trial_map_allocation(cuda, side->device, allocation, segment.size, &address, error);
    if (r < 0)
        return r;
    CudaResult result = fill_gpu_memory(side, (CudaAddress)(uintptr_t)address);
    if (result == CUDA_OK)
        result =
            cuda->cuMemExportToShareableHandle(&segment.fd, allocation, CUDA_HANDLE_POSIX_FD, 0);
    r = check(side, result, "export a segment", error);
    return r < 0 ? r : send_to_peer(side, &segment, sizeof segment, error);
}

static int import_segment(const IpcSide *side, Error *error) {
    SegmentHandle segment;
    int r = receive_from_peer(side, &segment, sizeof segment, error);
    if (r < 0)
        return r;
    AUTO_CLOSE int pidfd = (int)syscall(SYSCALL_PIDFD_OPEN, segment.pid, 0);
    AUTO_CLOSE int fd = pidfd < 0 ? -1 : (int)syscall(SYSCALL_PIDFD_GETFD, pidfd, segment.fd, 0);
    if (fd < 0)
        return fail_with_errno("take the segment's descriptor", error);
    CudaHandle allocation = 0;
    r = check(side, cuda_import_fd(side->cuda, fd, &allocation), "import the segment", error);
    if (r < 0)
        return r;
    void *address = NULL;
    r = trial_map_allocation(side->cuda, side->device, allocation, segment.size, &address, error);
    return r < 0 ? r : check_gpu_memory(side, (CudaAddress)(uintptr_t)address, error);
}

const IpcMechanism ipc_mechanisms[IPC_MECHANISM_COUNT] = {
    {VALUE_IPC_MECHANISM_MEMORY, export_memory, import_memory},
    {VALUE_IPC_MECHANISM_EVENTS, export_event, import_event},
    {VALUE_IPC_MECHANISM_COUNTS, export_counts, import_counts},
    {VALUE_IPC_MECHANISM_SEGMENTS, export_segment, import_segment},
};

/* The stand-in libcuda's calls for devices and contexts. */
#include <stdio.h>

#include "tests/standin/cuda_streams.h"

#define CONTEXT_STACK_MAX 16
#define COMPUTE_MODE_EXCLUSIVE_PROCESS 3

struct CudaContext {
    _Atomic int references;
};

static _Atomic pid_t initialized_by;
static const StandinGpu *visible[STANDIN_GPUS_MAX];
static int visible_count;
static CudaContext contexts[STANDIN_GPUS_MAX];
static _Thread_local CudaContext *stack[CONTEXT_STACK_MAX];
static _Thread_local int stack_depth;

/* Finds an entry of CUDA_VISIBLE_DEVICES. Numbers count only the GPUs that can be opened. */
static const StandinGpu *find_named(const char *word) {
    const Machine *machine = machine_get();
    GpuUuid uuid;
    bool is_uuid = gpu_uuid_parse(word, &uuid) == 0;
    char *end = NULL;
    long wanted = strtol(word, &end, 10);
    FOR_EACH (gpu, machine->gpus, machine->count)
        if (gpu->is_openable &&
            (is_uuid ? gpu_uuid_equal(&uuid, &gpu->instance) : end != word && wanted-- == 0))
            return gpu;
    return NULL;
}

static void find_visible(void) {
    const char *list =
        string_or(getenv("CUDA_VISIBLE_DEVICES"), "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15");
    AUTO_FREE char *copy = strdup(list);
    char *rest = copy;
    int count = 0;
    /* The list ends at its first bad entry. */
    for (const char *word; count < STANDIN_GPUS_MAX && (word = strsep(&rest, ","));)
        if ((visible[count] = find_named(word)))
            count++;
        else
            break;
    visible_count = count;
    if (!getenv("STANDIN_MIG_HIDES_GPUS"))
        return;
    /* Real drivers show a process its first MIG instance, and no other GPU beside it. */
    for (int i = 0; i < visible_count; i++)
        if (visible[i]->instance.is_mig) {
            visible[0] = visible[i];
            visible_count = 1;
        }
}

CudaResult standin_state(void) {
    return initialized_by == getpid() ? CUDA_OK : CUDA_NOT_INITIALIZED;
}

CudaResult cuInit(unsigned flags) {
    (void)flags;
    if (initialized_by != 0)
        return standin_state();
    CudaResult fault = machine_fault("cuInit");
    if (fault != CUDA_OK)
        return fault;
    /* A process in a new PID namespace needs a /proc of its own to start CUDA. */
    char own_folder[32];
    char target[32] = "";
    snprintf(own_folder, sizeof own_folder, "%d", getpid());
    if (readlink("/proc/self", target, sizeof target - 1) < 0 || !string_equal(target, own_folder))
        return CUDA_OPERATING_SYSTEM;
    find_visible();
    if (visible_count == 0)
        return CUDA_NO_DEVICE;
    /* The real driver uses some memory on each GPU for as long as the process lives. */
    for (int i = 0; i < visible_count; i++)
        standin_create_memfd(visible[i], 4 * MIB);
    initialized_by = getpid();
    return CUDA_OK;
}

const StandinGpu *standin_gpu(CudaDevice ordinal) {
    return standin_state() == CUDA_OK && ordinal >= 0 && ordinal < visible_count ? visible[ordinal]
                                                                                 : NULL;
}

CudaDevice standin_ordinal(const StandinGpu *gpu) {
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (visible[ordinal] == gpu)
            return ordinal;
    return -1;
}

static CudaResult check_device(CudaDevice device) {
    if (standin_state() != CUDA_OK)
        return standin_state();
    return standin_gpu(device) ? CUDA_OK : CUDA_INVALID_DEVICE;
}

CudaResult cuDriverGetVersion(int *version) {
    *version = string_after(machine_get()->driver, "470.") ? 11040 : 13000;
    return CUDA_OK;
}

CudaResult cuGetErrorName(CudaResult result, const char **name) {
    static const char *const names[CUDA_UNKNOWN + 1] = {
        [CUDA_OK] = "CUDA_SUCCESS",
        [CUDA_INVALID_VALUE] = "CUDA_ERROR_INVALID_VALUE",
        [CUDA_OUT_OF_MEMORY] = "CUDA_ERROR_OUT_OF_MEMORY",
        [CUDA_NOT_INITIALIZED] = "CUDA_ERROR_NOT_INITIALIZED",
        [CUDA_NO_DEVICE] = "CUDA_ERROR_NO_DEVICE",
        [CUDA_INVALID_DEVICE] = "CUDA_ERROR_INVALID_DEVICE",
        [CUDA_INVALID_CONTEXT] = "CUDA_ERROR_INVALID_CONTEXT",
        [CUDA_MAP_FAILED] = "CUDA_ERROR_MAP_FAILED",
        [CUDA_OPERATING_SYSTEM] = "CUDA_ERROR_OPERATING_SYSTEM",
        [CUDA_INVALID_HANDLE] = "CUDA_ERROR_INVALID_HANDLE",
        [CUDA_NOT_READY] = "CUDA_ERROR_NOT_READY",
        [CUDA_ILLEGAL_ADDRESS] = "CUDA_ERROR_ILLEGAL_ADDRESS",
        [CUDA_NOT_PERMITTED] = "CUDA_ERROR_NOT_PERMITTED",
        [CUDA_NOT_SUPPORTED] = "CUDA_ERROR_NOT_SUPPORTED",
        [CUDA_SYSTEM_NOT_READY] = "CUDA_ERROR_SYSTEM_NOT_READY",
        [CUDA_DRIVER_MISMATCH] = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        [CUDA_UNKNOWN] = "CUDA_ERROR_UNKNOWN",
    };
    *name = result >= 0 && result <= CUDA_UNKNOWN ? names[result] : NULL;
    return *name ? CUDA_OK : CUDA_INVALID_VALUE;
}

CudaResult cuDeviceGetCount(int *count) {
    *count = visible_count;
    return standin_state();
}

CudaResult cuDeviceGet(CudaDevice *device, int ordinal) {
    *device = ordinal;
    return check_device(ordinal);
}

CudaResult cuDeviceGetAttribute(int *value, int attribute, CudaDevice device) {
    const StandinGpu *gpu = standin_gpu(device);
    if (!gpu)
        return check_device(device);
    if (attribute == CUDA_ATTRIBUTE_VMM || attribute == CUDA_ATTRIBUTE_POSIX_FD ||
        attribute == CUDA_ATTRIBUTE_FABRIC)
        *value = gpu->has_vmm;
    else if (attribute == CUDA_ATTRIBUTE_VMM_GDR || attribute == CUDA_ATTRIBUTE_GDR ||
             attribute == CUDA_ATTRIBUTE_DMABUF)
        *value = gpu->has_rdma;
    else if (attribute == CUDA_ATTRIBUTE_COMPUTE_MODE)
        *value = gpu->is_exclusive ? COMPUTE_MODE_EXCLUSIVE_PROCESS : 0;
    else
        return CUDA_INVALID_VALUE;
    return CUDA_OK;
}

CudaResult cuDeviceCanAccessPeer(int *can_access, CudaDevice device, CudaDevice peer) {
    if (!standin_gpu(device) || !standin_gpu(peer))
        return CUDA_INVALID_DEVICE;
    *can_access = device != peer && standin_gpu(device)->has_p2p && standin_gpu(peer)->has_p2p;
    return CUDA_OK;
}

CudaResult cuDeviceGetName(char *name, int size, CudaDevice device) {
    snprintf(name, (size_t)size, "Stand-in GPU");
    return check_device(device);
}

CudaResult cuDeviceGetPCIBusId(char *address, int size, CudaDevice device) {
    const StandinGpu *gpu = standin_gpu(device);
    if (gpu)
        snprintf(address, (size_t)size, "%04X:%02X:%02X.%X", gpu->pci.domain, gpu->pci.bus,
                 gpu->pci.device, gpu->pci.function);
    return check_device(device);
}

CudaResult cuDeviceGetUuid(uint8_t *uuid, CudaDevice device) {
    const StandinGpu *gpu = standin_gpu(device);
    if (gpu)
        memcpy(uuid, gpu->uuid.bytes, sizeof gpu->uuid.bytes);
    return check_device(device);
}

CudaResult cuDeviceGetUuid_v2(uint8_t *uuid, CudaDevice device) {
    const StandinGpu *gpu = standin_gpu(device);
    if (gpu)
        memcpy(uuid, gpu->instance.bytes, sizeof gpu->instance.bytes);
    return check_device(device);
}

CudaResult cuDeviceTotalMem_v2(size_t *bytes, CudaDevice device) {
    *bytes = STANDIN_GPU_MEMORY;
    return check_device(device);
}

CudaResult cuDevicePrimaryCtxRetain(CudaContext **context, CudaDevice device) {
    if (!standin_gpu(device))
        return check_device(device);
    if (standin_gpu(device)->is_full)
        return CUDA_OUT_OF_MEMORY;
    *context = &contexts[device];
    contexts[device].references++;
    return CUDA_OK;
}

CudaResult cuDevicePrimaryCtxGetState(CudaDevice device, unsigned *flags, int *is_active) {
    if (!standin_gpu(device))
        return check_device(device);
    *flags = 0;
    *is_active = contexts[device].references > 0;
    return CUDA_OK;
}

CudaResult cuDevicePrimaryCtxRelease_v2(CudaDevice device) {
    if (!standin_gpu(device))
        return check_device(device);
    if (contexts[device].references == 0)
        return CUDA_INVALID_CONTEXT;
    contexts[device].references--;
    return CUDA_OK;
}

CudaResult cuCtxPushCurrent_v2(CudaContext *context) {
    if (!context || stack_depth == CONTEXT_STACK_MAX)
        return CUDA_INVALID_VALUE;
    stack[stack_depth++] = context;
    return standin_state();
}

CudaResult cuCtxSetCurrent(CudaContext *context) {
    stack_depth -= stack_depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : standin_state();
}

CudaResult cuCtxPopCurrent_v2(CudaContext **context) {
    if (stack_depth == 0)
        return CUDA_INVALID_CONTEXT;
    *context = stack[--stack_depth];
    return CUDA_OK;
}

CudaResult cuCtxGetCurrent(CudaContext **context) {
    *context = stack_depth > 0 ? stack[stack_depth - 1] : NULL;
    return standin_state();
}

CudaResult cuStreamGetCtx(void *stream, CudaContext **context) {
    CudaDevice device = standin_stream_device(stream);
    if (device < 0)
        return CUDA_INVALID_CONTEXT;
    *context = &contexts[device];
    return CUDA_OK;
}

CudaDevice standin_current_device(void) {
    const CudaContext *context = stack_depth > 0 ? stack[stack_depth - 1] : NULL;
    return context && context->references > 0 ? (CudaDevice)(context - contexts) : -1;
}

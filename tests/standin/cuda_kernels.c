/* The stand-in libcuda's kernels. It cannot run PTX, so it knows only the one kernel that gdrd has,
 * which is the spin of common/driver/copy_trial.c. */
#include <stdatomic.h>

#include "common/clock.h"
#include "tests/standin/cuda_streams.h"

#define TIME_SLICE_US 5000

typedef struct {
    _Atomic uint32_t *flags;
    uint64_t limit_ns;
} Spin;

static atomic_int running_count;

/* A further context is the primary one over again. */
CudaResult cuCtxCreate_v2(CudaContext **context, unsigned flags, CudaDevice device) {
    (void)flags;
    CudaResult result = machine_fault("cuCtxCreate");
    if (result == CUDA_OK)
        result = cuDevicePrimaryCtxRetain(context, device);
    return result == CUDA_OK ? cuCtxPushCurrent_v2(*context) : result;
}

CudaResult cuCtxDestroy_v2(CudaContext *context) {
    cuCtxPushCurrent_v2(context);
    CudaDevice device = standin_current_device();
    cuCtxPopCurrent_v2(&context);
    return cuDevicePrimaryCtxRelease_v2(device);
}

CudaResult cuCtxGetDevice(CudaDevice *device) {
    *device = standin_current_device();
    return *device < 0 ? CUDA_INVALID_CONTEXT : CUDA_OK;
}

CudaResult cuModuleLoadData(void **module, const void *image) {
    *module = (void *)image;
    return standin_current_device() < 0 ? CUDA_INVALID_CONTEXT : CUDA_OK;
}

CudaResult cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = strstr(module, name);
    return *function && string_equal(name, "spin") ? CUDA_OK : CUDA_NOT_SUPPORTED;
}

static CudaResult run_spin(CudaDevice device, void *data) {
    (void)device;
    const Spin *spin = data;
    uint64_t end = now_ms() + spin->limit_ns / 1000000;
    running_count++;
    spin->flags[0] = 1;
    while (spin->flags[1] == 0 && now_ms() < end)
        usleep(1000);
    spin->flags[0] = 2;
    running_count--;
    return CUDA_OK;
}

CudaResult cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void *stream, void **arguments, void **extra) {
    (void)function, (void)grid_x, (void)grid_y, (void)grid_z, (void)block_x, (void)block_y;
    (void)block_z, (void)shared_bytes, (void)extra;
    Spin spin = {*(void **)arguments[0], *(uint64_t *)arguments[1]};
    return standin_enqueue(stream, run_spin, &spin, sizeof spin);
}

void standin_await_time_slice(CudaDevice device) {
    if (running_count > 0 && standin_gpu(device)->is_time_sliced)
        usleep(TIME_SLICE_US);
}

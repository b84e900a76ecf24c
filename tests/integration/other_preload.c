/* Another preload, of the kind that limits or traces GPU use. It counts the calls that it sees. */
#include <dlfcn.h>
#include <unistd.h>

#include "common/driver/cuda_api.h"

int other_preload_calls;

/* A dlsym() that did not keep its caller's address would find this very function. */
int close(int fd) {
    int (*next)(int) = dlsym(RTLD_NEXT, "close");
    other_preload_calls++;
    return next(fd);
}

CudaResult cuIpcGetMemHandle(CudaIpcHandle *handle, CudaAddress address);
CudaResult cuIpcGetMemHandle(CudaIpcHandle *handle, CudaAddress address) {
    CudaResult (*next)(CudaIpcHandle *, CudaAddress) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuIpcGetMemHandle");
    other_preload_calls++;
    return next(handle, address);
}

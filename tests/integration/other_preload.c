/* Another preload, of the kind that limits or traces GPU use. It counts the calls that it sees. */
#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

#include "common/base.h"
#include "common/driver/cuda_api.h"

int other_preload_calls;

/* A dlsym() that did not keep its caller's address would find this very function. */
int close(int fd) {
    int (*next)(int) = dlsym(RTLD_NEXT, "close");
    other_preload_calls++;
    return next(fd);
}

/* Like libfaketime's, it takes the place of the caller. A sanitizer calls it while it starts. */
long syscall(long sysno, ...) {
    static long (*next)(long, ...);
    if (!next)
        next = dlsym(RTLD_NEXT, "syscall");
    long words[6];
    va_list values;
    va_start(values, sysno);
    FOR_EACH_ELEMENT (word, words)
        *word = va_arg(values, long);
    va_end(values);
    volatile long result = next(sysno, words[0], words[1], words[2], words[3], words[4], words[5]);
    return result;
}

CudaResult cuIpcGetMemHandle(CudaIpcHandle *handle, CudaAddress address);
CudaResult cuIpcGetMemHandle(CudaIpcHandle *handle, CudaAddress address) {
    CudaResult (*next)(CudaIpcHandle *, CudaAddress) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuIpcGetMemHandle");
    other_preload_calls++;
    return next(handle, address);
}

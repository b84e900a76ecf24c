#include "tests/support/torch_allocator.h"

#include <unistd.h>

/* The volatile results keep these calls from becoming jumps, which would hide this library. */
CudaResult allocator_export(ExportFunction *function, CudaHandle handle, int *ret_fd) {
    volatile CudaResult result = function(ret_fd, handle, CUDA_HANDLE_POSIX_FD, 0);
    return result;
}

#ifndef WITHOUT_SYSCALL
long allocator_syscall(long number, long first, long second) {
    volatile long result = syscall(number, first, second, 0);
    return result;
}
#endif

/* A stand-in for PyTorch's libc10_cuda.so. The preload goes by the library that a call comes from,
 * so this one only makes the calls that it is given. */
#pragma once

#include "common/driver/cuda_api.h"

typedef CudaResult ExportFunction(void *shareable, CudaHandle handle, int type,
                                  unsigned long long flags);

CudaResult allocator_export(ExportFunction *function, CudaHandle handle, int *ret_fd);
long allocator_syscall(long number, long first, long second);

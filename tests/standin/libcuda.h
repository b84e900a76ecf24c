/* A stand-in for libcuda. tests/gpu/test_driver.py checks that it behaves as the real driver does.
 *
 * An allocation is a sealed memfd whose name holds its GPU's UUID, so that another process can tell
 * from an fd alone where the memory is. A device address lies in an inaccessible reservation, and
 * the memfd is mapped elsewhere. So code that touches GPU memory with the CPU crashes, as it really
 * would. */
#pragma once

#include "common/driver/cuda_api.h"
#include "tests/standin/machine.h"

#define STANDIN_MEMFD_PREFIX "standin-gpu:"
#define STANDIN_GRANULARITY (2 * MIB)

#define CUDA_PROTOTYPE(symbol, parameters) CudaResult symbol parameters;
CUDA_FUNCTIONS(CUDA_PROTOTYPE)
CUDA_NEWER_FUNCTIONS(CUDA_PROTOTYPE)
CudaResult cuStreamBeginCapture_v2(void *stream, int mode);
CudaResult cuStreamEndCapture(void *stream, void **graph);

/* Returns CUDA_OK if cuInit() has succeeded in this process, not just before a fork. */
CudaResult standin_state(void);
/* Returns NULL for an ordinal that this process does not have. */
const StandinGpu *standin_gpu(CudaDevice ordinal);
/* Returns -1 for a GPU that this process does not see. */
CudaDevice standin_ordinal(const StandinGpu *gpu);
/* Returns the device of this thread's context, or -1. */
CudaDevice standin_current_device(void);
int standin_create_memfd(const StandinGpu *gpu, size_t size);
/* Copies between device memory and `host` at once, with the access that `device` has. With NULL for
 * `host`, it only checks that access. */
CudaResult standin_access(CudaDevice device, CudaAddress address, char *host, size_t size,
                          bool is_write);
/* Waits for a time slice, if a kernel runs and the device has the trait time-sliced. */
void standin_await_time_slice(CudaDevice device);
bool standin_is_device_memory(CudaAddress address);

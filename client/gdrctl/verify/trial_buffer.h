/* The memory of an RDMA trial, on the host or on a GPU.
 *
 * gdrclient_alloc() needs a socket of gdrd, and verify must also work where only a private gdrd
 * answers. So a trial creates GPU memory itself, with the properties that the library gives it, and
 * hands it to gdrclient_wrap(), which needs no daemon. */
#pragma once

#include "client/gdrctl/verify/trial.h"
#include "client/lib/include/gdrclient.h"
#include "common/driver/cuda_driver.h"

/* It has TRIAL_BYTES, and lasts as long as the trial's process. */
typedef struct {
    void *address;
    gdrclient_buffer *gpu_buffer; /* NULL for host memory */
} TrialBuffer;

/* `gpu` is a PCI address, or NULL for host memory. */
int trial_buffer_allocate(const char *gpu, TrialBuffer *ret, Error *error);
int trial_buffer_write(const TrialBuffer *buffer, const uint8_t from[static TRIAL_BYTES],
                       Error *error);
int trial_buffer_read(const TrialBuffer *buffer, uint8_t to[static TRIAL_BYTES], Error *error);

/* These are the steps by which a buffer on a GPU is made. The context stays current for the rest of
 * the trial, as in any program that uses the GPU. */
int trial_enter_primary_context(const Cuda *cuda, CudaDevice device, Error *error);
int trial_create_allocation(const Cuda *cuda, CudaDevice device, CudaHandle *ret, size_t *ret_size,
                            Error *error);
int trial_map_allocation(const Cuda *cuda, CudaDevice device, CudaHandle handle, size_t size,
                         void **ret, Error *error);

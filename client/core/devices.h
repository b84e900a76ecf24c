/* The CUDA driver, and the GPUs that this process sees. An ordinal has a meaning only within one
 * process, so gdrd and other processes are told a GPU's UUID or PCI address. */
#pragma once

#include "common/driver/cuda_driver.h"
#include "proto/types/gpu_uuid.h"
#include "proto/types/pci_address.h"

/* Loads libcuda on first use, and starts CUDA. After a failure, the next call tries again. */
int cuda_get(const Cuda **ret, Error *error);
/* Whether cuda_get() has succeeded in this process. */
bool cuda_is_started(void);

/* Returns the driver if this process has already loaded libcuda, or NULL. It does not start CUDA.
 */
const Cuda *cuda_peek(void);

/* Fails with ERROR_NO_SUCH_GPU if this process has no such ordinal. */
int device_open(const Cuda *cuda, int ordinal, CudaDevice *ret, Error *error);
/* For a MIG instance, this gives the instance's own UUID. */
int device_get_uuid(const Cuda *cuda, CudaDevice device, GpuUuid *ret, Error *error);

typedef struct {
    GpuUuidText uuid;
    PciAddressText pci;
} DeviceNames;

/* Gives the names by which gdrd and other processes know the device. */
int device_get_names(const Cuda *cuda, int ordinal, DeviceNames *ret, Error *error);
/* Returns the ordinal of that GPU, or -1 if this process does not see it. */
int device_find(const Cuda *cuda, const GpuUuid *uuid);

#pragma once

#include "tests/standin/libcuda.h"

/* What a CudaHandle points to. */
typedef struct {
    int fd;
    size_t size;
    const StandinGpu *gpu;
    int handle_types;
    bool is_rdma_capable;
    bool is_imported;
} Allocation;

static inline Allocation *allocation_of(CudaHandle handle) {
    return (Allocation *)(uintptr_t)handle;
}

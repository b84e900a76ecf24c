/* The stand-in libcuda's record of one allocation, which its files share. */
#pragma once

#include "tests/standin/libcuda.h"

/* What a CudaHandle points to. */
typedef struct {
    int fd;
    char *bytes; /* the memfd's mapping, from the first cuMemMap on, which outlasts `fd` */
    size_t size;
    const StandinGpu *gpu;
    int handle_types;
    bool is_rdma_capable;
    bool is_imported;
    bool is_by_fabric;
    bool is_legacy; /* from cuMemAlloc */
    unsigned long long buffer_id;
    _Atomic int handle_count;
    _Atomic int references; /* one for each handle and each mapping */
} Allocation;

static inline Allocation *allocation_of(CudaHandle handle) {
    return (Allocation *)(uintptr_t)handle;
}

void allocation_unref(Allocation *allocation);
/* Returns what is mapped at `address`, or NULL. */
const Allocation *standin_find_allocation(CudaAddress address);

/* Returns the IMEX channel that this process holds, or -1. */
int standin_channel(void);
void standin_export_fabric(const Allocation *allocation, void *bytes);
CudaResult standin_import_fabric(const void *bytes, Allocation *ret);

/* Device addresses, and copies through them. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/standin/cuda_allocations.h"

typedef struct Mapping {
    LIST_ENTRY(Mapping) link;
    CudaAddress address;
    size_t size;
    char *bytes; /* where the CPU really has it */
    const StandinGpu *gpu;
    bool is_rdma_capable;
    unsigned devices_with_access;
} Mapping;

static LIST_HEAD(, Mapping) mappings;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

#define HOLD_LOCK AUTO(unlock) __attribute__((unused)) int held = pthread_mutex_lock(&mutex)

static Mapping *find_mapping(CudaAddress address) {
    Mapping *mapping;
    LIST_FOREACH (mapping, &mappings, link)
        if (address - mapping->address < mapping->size)
            return mapping;
    return NULL;
}

CudaResult cuMemAddressReserve(CudaAddress *address, size_t size, size_t alignment,
                               CudaAddress hint, unsigned long long flags) {
    (void)alignment, (void)hint, (void)flags;
    if (size == 0 || size % STANDIN_GRANULARITY != 0)
        return CUDA_INVALID_VALUE;
    void *reserved =
        mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *address = (uintptr_t)reserved;
    return reserved == MAP_FAILED ? CUDA_OUT_OF_MEMORY : standin_state();
}

CudaResult cuMemAddressFree(CudaAddress address, size_t size) {
    HOLD_LOCK;
    if (find_mapping(address) || munmap((void *)(uintptr_t)address, size) < 0)
        return CUDA_INVALID_VALUE;
    return CUDA_OK;
}

CudaResult cuMemMap(CudaAddress address, size_t size, size_t offset, CudaHandle handle,
                    unsigned long long flags) {
    HOLD_LOCK;
    const Allocation *allocation = allocation_of(handle);
    if (flags != 0 || find_mapping(address))
        return CUDA_INVALID_VALUE;
    if (offset != 0 || size != allocation->size)
        return CUDA_NOT_SUPPORTED;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, allocation->fd, 0);
    Mapping *mapping = bytes == MAP_FAILED ? NULL : malloc(sizeof *mapping);
    if (!mapping)
        return CUDA_OUT_OF_MEMORY;
    *mapping = (Mapping){.address = address,
                         .size = size,
                         .bytes = bytes,
                         .gpu = allocation->gpu,
                         .is_rdma_capable = allocation->is_rdma_capable};
    LIST_INSERT_HEAD(&mappings, mapping, link);
    return CUDA_OK;
}

CudaResult cuMemUnmap(CudaAddress address, size_t size) {
    HOLD_LOCK;
    size_t unmapped = 0;
    for (Mapping *mapping = LIST_FIRST(&mappings), *next; mapping; mapping = next) {
        next = LIST_NEXT(mapping, link);
        if (mapping->address < address || mapping->address + mapping->size > address + size)
            continue;
        unmapped += mapping->size;
        munmap(mapping->bytes, mapping->size);
        LIST_REMOVE(mapping, link);
        free(mapping);
    }
    return unmapped == size ? CUDA_OK : CUDA_INVALID_VALUE;
}

CudaResult cuMemSetAccess(CudaAddress address, size_t size, const CudaAccess *access,
                          size_t count) {
    HOLD_LOCK;
    for (CudaAddress end = address + size; address < end;) {
        Mapping *mapping = find_mapping(address);
        if (!mapping)
            return CUDA_INVALID_VALUE;
        FOR_EACH (grant, access, count) {
            const StandinGpu *gpu = standin_gpu(grant->location.id);
            if (!gpu || (gpu != mapping->gpu && !(gpu->has_p2p && mapping->gpu->has_p2p)))
                return CUDA_INVALID_DEVICE;
            mapping->devices_with_access |= 1U << grant->location.id;
        }
        address = mapping->address + mapping->size;
    }
    return CUDA_OK;
}

CudaResult cuPointerGetAttribute(void *value, int attribute, CudaAddress address) {
    HOLD_LOCK;
    const Mapping *mapping = find_mapping(address);
    if (!mapping)
        return CUDA_INVALID_VALUE;
    if (attribute == CUDA_POINTER_RDMA_CAPABLE)
        *(int *)value = mapping->is_rdma_capable;
    else if (attribute == CUDA_POINTER_MEMORY_TYPE)
        *(int *)value = CUDA_MEMORY_DEVICE;
    else if (attribute == CUDA_POINTER_DEVICE_ORDINAL)
        *(int *)value = standin_ordinal(mapping->gpu);
    else
        return CUDA_INVALID_VALUE;
    return CUDA_OK;
}

/* The descriptor has the right size, and nothing else of a dma-buf. */
CudaResult cuMemGetHandleForAddressRange(void *handle, CudaAddress address, size_t size, int type,
                                         unsigned long long flags) {
    HOLD_LOCK;
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    const Mapping *mapping = find_mapping(address);
    if (!mapping || !find_mapping(address + size - 1) || type != CUDA_RANGE_DMABUF ||
        (address | size) % (unsigned)getpagesize() != 0)
        return CUDA_INVALID_VALUE;
    if (!mapping->gpu->has_rdma || flags != 0)
        return CUDA_NOT_SUPPORTED;
    int fd = *(int *)handle = memfd_create("standin-dmabuf", 0);
    return fd >= 0 && ftruncate(fd, (off_t)size) == 0 ? CUDA_OK : CUDA_OPERATING_SYSTEM;
}

static CudaResult copy(CudaAddress address, char *host, size_t size, bool is_write) {
    HOLD_LOCK;
    CudaDevice device = standin_current_device();
    if (device < 0)
        return CUDA_INVALID_CONTEXT;
    while (size > 0) {
        const Mapping *mapping = find_mapping(address);
        if (!mapping || !(mapping->devices_with_access & 1U << device))
            return CUDA_INVALID_VALUE;
        size_t offset = address - mapping->address;
        size_t step = size_min(size, mapping->size - offset);
        memcpy(is_write ? mapping->bytes + offset : host, is_write ? host : mapping->bytes + offset,
               step);
        address += step;
        host += step;
        size -= step;
    }
    return CUDA_OK;
}

CudaResult cuMemcpyHtoD_v2(CudaAddress to, const void *from, size_t size) {
    return copy(to, (char *)from, size, true);
}

CudaResult cuMemcpyDtoH_v2(void *to, CudaAddress from, size_t size) {
    return copy(from, to, size, false);
}

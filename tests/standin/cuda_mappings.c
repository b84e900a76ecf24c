/* The stand-in libcuda's calls that map memory at device addresses. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/standin/cuda_allocations.h"

typedef struct Mapping {
    LIST_ENTRY(Mapping) link;
    CudaAddress address;
    size_t size;
    Allocation *allocation;
    unsigned devices_with_access;
    bool is_read_only;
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

const Allocation *standin_find_allocation(CudaAddress address) {
    HOLD_LOCK;
    const Mapping *mapping = find_mapping(address);
    return mapping ? mapping->allocation : NULL;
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
    Allocation *allocation = allocation_of(handle);
    if (flags != 0 || find_mapping(address))
        return CUDA_INVALID_VALUE;
    CudaResult fault = machine_fault("cuMemMap");
    if (fault != CUDA_OK)
        return fault;
    if (offset != 0 || size != allocation->size)
        return CUDA_NOT_SUPPORTED;
    if (!allocation->bytes) {
        char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, allocation->fd, 0);
        if (bytes == MAP_FAILED)
            return CUDA_OUT_OF_MEMORY;
        allocation->bytes = bytes;
    }
    Mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return CUDA_OUT_OF_MEMORY;
    *mapping = (Mapping){.address = address, .size = size, .allocation = allocation};
    allocation->references++;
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
        LIST_REMOVE(mapping, link);
        allocation_unref(mapping->allocation);
        free(mapping);
    }
    return unmapped == size ? CUDA_OK : CUDA_INVALID_VALUE;
}

CudaResult cuMemSetAccess(CudaAddress address, size_t size, const CudaAccess *access,
                          size_t count) {
    HOLD_LOCK;
    CudaResult fault = machine_fault("cuMemSetAccess");
    if (fault != CUDA_OK)
        return fault;
    for (CudaAddress end = address + size; address < end;) {
        Mapping *mapping = find_mapping(address);
        if (!mapping)
            return CUDA_INVALID_VALUE;
        FOR_EACH (grant, access, count) {
            const StandinGpu *gpu = standin_gpu(grant->location.id);
            const Allocation *allocation = mapping->allocation;
            if (!gpu || !(allocation->is_by_fabric || gpu == allocation->gpu ||
                          (gpu->has_p2p && allocation->gpu->has_p2p)))
                return CUDA_INVALID_DEVICE;
            if (allocation->is_by_fabric && !gpu->has_p2p)
                return CUDA_NOT_SUPPORTED;
            mapping->devices_with_access |= 1U << grant->location.id;
            mapping->is_read_only = grant->flags == CUDA_ACCESS_READ;
        }
        address = mapping->address + mapping->size;
    }
    return CUDA_OK;
}

CudaResult cuMemGetAccess(unsigned long long *flags, const CudaLocation *location,
                          CudaAddress address) {
    HOLD_LOCK;
    const Mapping *mapping = find_mapping(address);
    if (!mapping || mapping->allocation->is_legacy)
        return CUDA_INVALID_VALUE;
    unsigned granted = mapping->is_read_only ? CUDA_ACCESS_READ : CUDA_ACCESS_READ_WRITE;
    *flags = mapping->devices_with_access & (1U << location->id) ? granted : 0;
    return CUDA_OK;
}

CudaResult cuPointerGetAttribute(void *value, int attribute, CudaAddress address) {
    HOLD_LOCK;
    const Mapping *mapping = find_mapping(address);
    if (!mapping)
        return CUDA_INVALID_VALUE;
    /* These two attributes came with CUDA 11.7. */
    if ((attribute == CUDA_POINTER_MAPPING_BASE || attribute == CUDA_POINTER_MAPPING_SIZE) &&
        string_after(machine_get()->driver, "470."))
        return CUDA_INVALID_VALUE;
    if (attribute == CUDA_POINTER_RDMA_CAPABLE)
        *(int *)value = mapping->allocation->is_rdma_capable;
    else if (attribute == CUDA_POINTER_MEMORY_TYPE)
        *(int *)value = CUDA_MEMORY_DEVICE;
    else if (attribute == CUDA_POINTER_DEVICE_ORDINAL)
        *(int *)value = standin_ordinal(mapping->allocation->gpu);
    else if (attribute == CUDA_POINTER_HANDLE_TYPES)
        *(uint64_t *)value = (uint64_t)mapping->allocation->handle_types;
    else if (attribute == CUDA_POINTER_BUFFER_ID)
        *(unsigned long long *)value = mapping->allocation->buffer_id;
    else if (attribute == CUDA_POINTER_MAPPING_BASE ||
             (attribute == CUDA_POINTER_RANGE_START && mapping->allocation->is_legacy))
        *(CudaAddress *)value = mapping->address;
    else if (attribute == CUDA_POINTER_MAPPING_SIZE)
        *(size_t *)value = mapping->size;
    else
        return CUDA_INVALID_VALUE;
    return CUDA_OK;
}

CudaResult cuMemRetainAllocationHandle(CudaHandle *handle, void *address) {
    HOLD_LOCK;
    const Mapping *mapping = find_mapping((uintptr_t)address);
    if (!mapping || mapping->allocation->is_legacy)
        return CUDA_INVALID_VALUE;
    mapping->allocation->handle_count++;
    mapping->allocation->references++;
    *handle = (uintptr_t)mapping->allocation;
    return CUDA_OK;
}

/* The fd is only an empty memfd of the right size and name, which is all that the stand-in
 * libibverbs checks. */
CudaResult cuMemGetHandleForAddressRange(void *handle, CudaAddress address, size_t size, int type,
                                         unsigned long long flags) {
    HOLD_LOCK;
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    const Mapping *mapping = find_mapping(address);
    if (!mapping || !find_mapping(address + size - 1) || type != CUDA_RANGE_DMABUF ||
        (address | size) % (unsigned)getpagesize() != 0)
        return CUDA_INVALID_VALUE;
    const StandinGpu *gpu = mapping->allocation->gpu;
    if (!gpu->has_rdma || (flags != 0 && (flags != CUDA_RANGE_MAPPED_BY_PCIE || !gpu->has_c2c)))
        return CUDA_NOT_SUPPORTED;
    int fd = *(int *)handle =
        memfd_create(flags != 0 ? "standin-dmabuf-pcie" : "standin-dmabuf", 0);
    return fd >= 0 && ftruncate(fd, (off_t)size) == 0 ? CUDA_OK : CUDA_OPERATING_SYSTEM;
}

bool standin_is_device_memory(CudaAddress address) {
    HOLD_LOCK;
    return find_mapping(address);
}

CudaResult standin_access(CudaDevice device, CudaAddress address, char *host, size_t size,
                          bool is_write) {
    HOLD_LOCK;
    for (size_t done = 0; done < size;) {
        const Mapping *mapping = find_mapping(address + done);
        if (!mapping || !(mapping->devices_with_access & 1U << device) ||
            (is_write && mapping->is_read_only))
            return CUDA_INVALID_VALUE;
        size_t offset = address + done - mapping->address;
        size_t step = u64_min(size - done, mapping->size - offset);
        const StandinGpu *owner = mapping->allocation->gpu;
        bool is_lost = owner->loses_peer_writes && owner != standin_gpu(device);
        if (host && is_write && !is_lost)
            memcpy(mapping->allocation->bytes + offset, host + done, step);
        else if (host && !is_write)
            memcpy(host + done, mapping->allocation->bytes + offset, step);
        done += step;
    }
    return CUDA_OK;
}

/* The stand-in libcuda's calls that create, export and import memory. */
#include "tests/standin/cuda_allocations.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

int standin_create_memfd(const StandinGpu *gpu, size_t size) {
    char name[96];
    snprintf(name, sizeof name, STANDIN_MEMFD_PREFIX "%s:%zu", gpu_uuid_format(&gpu->instance).text,
             size);
    AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -1;
    return fd_move(&fd);
}

static CudaResult add_allocation(Allocation allocation, CudaHandle *ret) {
    Allocation *copy = allocation.fd >= 0 ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return CUDA_OPERATING_SYSTEM;
    static _Atomic unsigned long long last_buffer_id;
    *copy = allocation;
    copy->buffer_id = ++last_buffer_id;
    copy->references = copy->handle_count = 1;
    memcpy(ret, &copy, sizeof *ret);
    return CUDA_OK;
}

CudaResult cuMemGetAllocationGranularity(size_t *granularity,
                                         const CudaAllocationProperties *properties, int option) {
    (void)properties, (void)option;
    *granularity = STANDIN_GRANULARITY;
    return standin_state();
}

CudaResult cuMemCreate(CudaHandle *handle, size_t size, const CudaAllocationProperties *properties,
                       unsigned long long flags) {
    const StandinGpu *gpu = standin_gpu(properties->location.id);
    if (!gpu)
        return standin_state() == CUDA_OK ? CUDA_INVALID_DEVICE : standin_state();
    if (!gpu->has_vmm)
        return CUDA_NOT_SUPPORTED;
    bool is_rdma_capable = properties->flags.rdma_capable;
    if (flags != 0 || size == 0 || size % STANDIN_GRANULARITY != 0 ||
        (is_rdma_capable && !gpu->has_rdma))
        return CUDA_INVALID_VALUE;
    if (properties->handle_types & CUDA_HANDLE_FABRIC && standin_channel() < 0)
        return CUDA_NOT_PERMITTED;
    if (size > STANDIN_GPU_MEMORY)
        return CUDA_OUT_OF_MEMORY;
    return add_allocation((Allocation){.fd = standin_create_memfd(gpu, size),
                                       .size = size,
                                       .gpu = gpu,
                                       .handle_types = properties->handle_types,
                                       .is_rdma_capable = is_rdma_capable},
                          handle);
}

void allocation_unref(Allocation *allocation) {
    if (--allocation->references > 0)
        return;
    if (allocation->bytes)
        munmap(allocation->bytes, allocation->size);
    fd_close(&allocation->fd);
    free(allocation);
}

CudaResult cuMemRelease(CudaHandle handle) {
    if (standin_state() != CUDA_OK)
        return standin_state();
    /* With the real driver, an import holds no fd once its handle is released. */
    Allocation *allocation = allocation_of(handle);
    if (--allocation->handle_count == 0 && allocation->is_imported)
        fd_close(&allocation->fd);
    allocation_unref(allocation);
    return CUDA_OK;
}

CudaResult cuMemExportToShareableHandle(void *shareable, CudaHandle handle, int type,
                                        unsigned long long flags) {
    const Allocation *allocation = allocation_of(handle);
    if (standin_state() != CUDA_OK)
        return standin_state();
    if (flags != 0 || allocation->is_imported || !(allocation->handle_types & type))
        return CUDA_INVALID_VALUE;
    if (type == CUDA_HANDLE_FABRIC) {
        standin_export_fabric(allocation, shareable);
        return CUDA_OK;
    }
    *(int *)shareable = fcntl(allocation->fd, F_DUPFD_CLOEXEC, 3);
    return *(int *)shareable >= 0 ? CUDA_OK : CUDA_OPERATING_SYSTEM;
}

static const StandinGpu *find_gpu_in_name(const char *name) {
    const Machine *machine = machine_get();
    FOR_EACH (gpu, machine->gpus, machine->count)
        if (strstr(name, gpu_uuid_format(&gpu->instance).text))
            return gpu;
    return NULL;
}

CudaResult cuMemImportFromShareableHandle(CudaHandle *handle, void *shareable, int type) {
    CudaResult result = standin_state();
    if (result != CUDA_OK)
        return result;
    result = machine_fault("cuMemImportFromShareableHandle");
    if (result != CUDA_OK)
        return result;
    if (type == CUDA_HANDLE_FABRIC) {
        Allocation allocation;
        result = standin_import_fabric(shareable, &allocation);
        return result == CUDA_OK ? add_allocation(allocation, handle) : result;
    }
    int fd = (int)(intptr_t)shareable;
    char path[32];
    char name[128] = "";
    struct stat status;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (type != CUDA_HANDLE_POSIX_FD || readlink(path, name, sizeof name - 1) < 0 ||
        !string_after(name, "/memfd:" STANDIN_MEMFD_PREFIX) || fstat(fd, &status) < 0)
        return CUDA_UNKNOWN;
    /* A GPU that CUDA_VISIBLE_DEVICES hides can be imported from, but one with no device node
     * cannot. */
    const StandinGpu *gpu = find_gpu_in_name(name);
    if (!gpu || !gpu->is_openable)
        return CUDA_INVALID_DEVICE;
    if (gpu->instance.is_mig && standin_ordinal(gpu) < 0)
        return CUDA_NOT_SUPPORTED;
    return add_allocation((Allocation){.fd = fcntl(fd, F_DUPFD_CLOEXEC, 3),
                                       .size = (size_t)status.st_size,
                                       .gpu = gpu,
                                       .is_imported = true},
                          handle);
}

CudaResult cuMemGetAllocationPropertiesFromHandle(CudaAllocationProperties *properties,
                                                  CudaHandle handle) {
    const Allocation *allocation = allocation_of(handle);
    *properties = (CudaAllocationProperties){
        .type = CUDA_ALLOCATION_PINNED,
        .handle_types = allocation->handle_types,
        .location = {CUDA_LOCATION_DEVICE, standin_ordinal(allocation->gpu)},
        .flags.rdma_capable = allocation->is_rdma_capable};
    return standin_state();
}

CudaResult cuMemAlloc_v2(CudaAddress *address, size_t size) {
    CudaAccess access = {{CUDA_LOCATION_DEVICE, standin_current_device()}, CUDA_ACCESS_READ_WRITE};
    const StandinGpu *gpu = standin_gpu(access.location.id);
    if (!gpu)
        return CUDA_INVALID_CONTEXT;
    size = (size + STANDIN_GRANULARITY - 1) / STANDIN_GRANULARITY * STANDIN_GRANULARITY;
    CudaHandle handle = 0;
    CudaResult result = add_allocation((Allocation){.fd = standin_create_memfd(gpu, size),
                                                    .size = size,
                                                    .gpu = gpu,
                                                    .is_rdma_capable = gpu->has_rdma,
                                                    .is_legacy = true},
                                       &handle);
    if (result != CUDA_OK)
        return result;
    result = cuMemAddressReserve(address, size, 0, 0, 0);
    if (result != CUDA_OK)
        return result;
    result = cuMemMap(*address, size, 0, handle, 0);
    if (result != CUDA_OK)
        return result;
    return cuMemSetAccess(*address, size, &access, 1);
}

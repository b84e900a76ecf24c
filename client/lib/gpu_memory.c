/* GPU memory, through CUDA's virtual memory calls. Only copying needs a context. */
#include <stdio.h>

#include "client/lib/buffer.h"

static CudaAddress address_of(const void *pointer) {
    return (uintptr_t)pointer;
}

static int open_device(gdrclient_buffer *buffer, Error *error) {
    int r = device_open(buffer->gpu.cuda, buffer->device, &buffer->gpu.device, error);
    if (r < 0)
        return r;
    if (!cuda_has_attribute(buffer->gpu.cuda, buffer->gpu.device, CUDA_ATTRIBUTE_VMM) ||
        !cuda_has_attribute(buffer->gpu.cuda, buffer->gpu.device, CUDA_ATTRIBUTE_POSIX_FD))
        return error_set(error, ERROR_NOT_SHAREABLE,
                         "Use host memory. On a vGPU, ask the administrator to enable unified "
                         "memory for the guest.",
                         "device %d cannot share memory by descriptor", buffer->device);
    return 0;
}

static int reserve_addresses(gdrclient_buffer *buffer, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaAddress base = 0;
    CudaResult result = cuda->cuMemAddressReserve(&base, buffer->total_size, 0, 0, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "reserve GPU addresses", error);
    buffer->base = (char *)(uintptr_t)base;
    return 0;
}

static int map_handle(gdrclient_buffer *buffer, CudaHandle handle, size_t size, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaResult result =
        cuda->cuMemMap(address_of(buffer->base) + buffer->mapped_size, size, 0, handle, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "map GPU memory", error);
    buffer->mapped_size += size;
    return 0;
}

static int refuse_unreachable(const gdrclient_buffer *buffer, const char *reason, Error *error) {
    return error_set(error, ERROR_NO_ROUTE,
                     "Give this process that GPU (its /dev/nvidiaN, and its UUID in "
                     "CUDA_VISIBLE_DEVICES) and import on it, or publish host memory.",
                     "the export is on %s, %s", buffer->gpu.uuid_text.text, reason);
}

static int finish(gdrclient_buffer *buffer, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaAccess access = {{CUDA_LOCATION_DEVICE, buffer->gpu.device}, CUDA_ACCESS_READ_WRITE};
    CudaAddress base = address_of(buffer->base);
    CudaResult result = cuda->cuMemSetAccess(base, buffer->total_size, &access, 1);
    bool is_refusal = result == CUDA_INVALID_DEVICE || result == CUDA_NOT_SUPPORTED;
    if (is_refusal && device_find(cuda, &buffer->gpu.uuid) != buffer->device)
        return refuse_unreachable(buffer, "to which the chosen device has no peer access", error);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "give the GPU access to the buffer", error);

    /* The flag at allocation is only a request. */
    int is_capable = 0;
    buffer->is_rdma_capable =
        cuda->cuPointerGetAttribute(&is_capable, CUDA_POINTER_RDMA_CAPABLE, base) == CUDA_OK &&
        is_capable != 0;
    return 0;
}

static int create(gdrclient_buffer *buffer, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaDevice device = buffer->gpu.device;
    CudaAllocationProperties properties = cuda_allocation_properties(device, CUDA_HANDLE_POSIX_FD);
    /* Without this, peer memory cannot register the buffer, and it cannot be added later. */
    properties.flags.rdma_capable = cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_VMM_GDR);

    size_t granularity = 0;
    CudaResult result =
        cuda->cuMemGetAllocationGranularity(&granularity, &properties, CUDA_GRANULARITY_MINIMUM);
    if (result == CUDA_OK) {
        buffer->total_size = allocation_size(buffer->size, size_max(granularity, 1));
        result = cuda->cuMemCreate(&buffer->gpu.handle, buffer->total_size, &properties, 0);
    }
    buffer->gpu.has_handle = result == CUDA_OK;
    if (result == CUDA_OK)
        return 0;
    char action[80];
    snprintf(action, sizeof action, "allocate %zu bytes on device %d", buffer->size,
             buffer->device);
    return cuda_set_error(cuda, result, action, error);
}

static int allocate(gdrclient_buffer *buffer, Error *error) {
    int r = cuda_get(&buffer->gpu.cuda, error);
    if (r == 0)
        r = open_device(buffer, error);
    if (r == 0)
        r = device_get_uuid(buffer->gpu.cuda, buffer->gpu.device, &buffer->gpu.uuid, error);
    buffer->gpu.uuid_text = gpu_uuid_format(&buffer->gpu.uuid);
    if (r == 0)
        r = create(buffer, error);
    if (r == 0)
        r = reserve_addresses(buffer, error);
    if (r == 0)
        r = map_handle(buffer, buffer->gpu.handle, buffer->total_size, error);
    return r == 0 ? finish(buffer, error) : r;
}

static int export(const gdrclient_buffer *buffer, int *ret, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaResult result =
        cuda->cuMemExportToShareableHandle(ret, buffer->gpu.handle, CUDA_HANDLE_POSIX_FD, 0);
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "export the buffer", error);
}

static int reserve(gdrclient_buffer *buffer, Error *error) {
    buffer->gpu.uuid_text = gpu_uuid_format(&buffer->gpu.uuid);
    int r = cuda_get(&buffer->gpu.cuda, error);
    if (r < 0)
        return error_set(error, error->code, error->remedy, "the export is on %s: %s",
                         buffer->gpu.uuid_text.text, error->message);
    if (buffer->device == GDRCLIENT_ANYWHERE)
        buffer->device = device_find(buffer->gpu.cuda, &buffer->gpu.uuid);
    if (buffer->device < 0)
        return refuse_unreachable(buffer, "which this process does not see", error);
    r = open_device(buffer, error);
    return r < 0 ? r : reserve_addresses(buffer, error);
}

static int map_chunk(gdrclient_buffer *buffer, int fd, size_t size, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaHandle handle = 0;
    CudaResult result = cuda_import_fd(cuda, fd, &handle);
    bool is_refusal = result == CUDA_INVALID_DEVICE || result == CUDA_NOT_SUPPORTED;
    if (is_refusal && device_find(cuda, &buffer->gpu.uuid) < 0)
        return refuse_unreachable(buffer, "which this process cannot open", error);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "import GPU memory", error);
    int r = map_handle(buffer, handle, size, error);
    cuda->cuMemRelease(handle); /* the mapping keeps the memory */
    return r;
}

/* Kept until release, since making a context takes a fifth of a second. */
static CudaResult get_context(gdrclient_buffer *buffer, CudaContext **ret) {
    const Cuda *cuda = buffer->gpu.cuda;
    *ret = atomic_load(&buffer->gpu.context);
    if (*ret)
        return CUDA_OK;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(ret, buffer->gpu.device);
    if (result == CUDA_OK && atomic_exchange(&buffer->gpu.context, *ret))
        cuda->cuDevicePrimaryCtxRelease_v2(buffer->gpu.device); /* another thread was first */
    return result;
}

static int copy(gdrclient_buffer *buffer, void *to, const void *from, size_t size, bool is_write,
                Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaContext *context = NULL;
    CudaResult result = get_context(buffer, &context);
    if (result == CUDA_OK)
        result = cuda->cuCtxPushCurrent_v2(context);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "make a CUDA context", error);

    result = is_write ? cuda->cuMemcpyHtoD_v2(address_of(to), from, size)
                      : cuda->cuMemcpyDtoH_v2(to, address_of(from), size);
    /* A copy from pageable memory returns once it is staged, before it has arrived. */
    if (result == CUDA_OK && is_write)
        result = cuda->cuStreamSynchronize(NULL);
    cuda->cuCtxPopCurrent_v2(&context);
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "copy GPU memory", error);
}

static void release(gdrclient_buffer *buffer) {
    const Cuda *cuda = buffer->gpu.cuda;
    if (buffer->mapped_size > 0)
        cuda->cuMemUnmap(address_of(buffer->base), buffer->mapped_size);
    if (buffer->base)
        cuda->cuMemAddressFree(address_of(buffer->base), buffer->total_size);
    if (buffer->gpu.has_handle)
        cuda->cuMemRelease(buffer->gpu.handle);
    if (atomic_load(&buffer->gpu.context))
        cuda->cuDevicePrimaryCtxRelease_v2(buffer->gpu.device);
}

const MemoryKind gpu_memory = {allocate, export, reserve, map_chunk, finish, copy, release};

/* GPU memory, through CUDA's virtual memory calls.
 *
 * Allocating and importing take the same steps: get a handle, reserve addresses, map the handle,
 * and give the device access. None of them needs a CUDA context, which would cost a process half a
 * GiB of GPU memory. Only copying uses one. It pushes the device's primary context and pops it
 * again, so the caller's current context is left as it was. */
#include <stdio.h>

#include "client/core/view.h"
#include "client/lib/memory/buffer.h"

static CudaAddress address_of(const void *pointer) {
    return (uintptr_t)pointer;
}

/* The answer never changes, and asking again would slow every import, so a yes is remembered. */
static bool can_share(const Cuda *cuda, CudaDevice device) {
    static atomic_bool is_known_to[VIEW_GPUS_MAX];
    bool has_entry = device >= 0 && device < VIEW_GPUS_MAX;
    if (has_entry && atomic_load(&is_known_to[device]))
        return true;
    bool can = cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_VMM) &&
               cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_POSIX_FD);
    if (has_entry)
        atomic_store(&is_known_to[device], can);
    return can;
}

static int open_device(gdrclient_buffer *buffer, Error *error) {
    buffer->pid = getpid();
    int r = cuda_get(&buffer->gpu.cuda, error);
    if (r < 0)
        return r;
    r = device_open(buffer->gpu.cuda, buffer->device, &buffer->gpu.device, error);
    if (r < 0)
        return r;
    if (!can_share(buffer->gpu.cuda, buffer->gpu.device))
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

static int finish(gdrclient_buffer *buffer, Error *error) {
    if (buffer->is_staged)
        return 0;
    const Cuda *cuda = buffer->gpu.cuda;
    CudaAccess access = {{CUDA_LOCATION_DEVICE, buffer->gpu.device},
                         buffer->is_read_only ? CUDA_ACCESS_READ : CUDA_ACCESS_READ_WRITE};
    CudaResult result =
        cuda->cuMemSetAccess(address_of(buffer->base), buffer->total_size, &access, 1);
    buffer->gpu.refusal = (DriverRefusal){.result = result, .came_after_import = true};
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "give the GPU access to the buffer", error);
    return 0;
}

static CudaResult create_with(gdrclient_buffer *buffer, int handle_types) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaDevice device = buffer->gpu.device;
    CudaAllocationProperties properties = cuda_allocation_properties(device, handle_types);
    /* The peer-memory module registers only memory with this flag, which cannot be set later. */
    properties.flags.rdma_capable = cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_VMM_GDR);

    size_t granularity = 0;
    CudaResult result =
        cuda->cuMemGetAllocationGranularity(&granularity, &properties, CUDA_GRANULARITY_MINIMUM);
    if (result == CUDA_OK) {
        buffer->total_size = allocation_size(buffer->size, u64_max(granularity, 1));
        result = cuda->cuMemCreate(&buffer->gpu.handle, buffer->total_size, &properties, 0);
    }
    buffer->gpu.has_handle = result == CUDA_OK;
    return result;
}

static int fail_to_allocate(const gdrclient_buffer *buffer, CudaResult result, Error *error) {
    char action[80];
    snprintf(action, sizeof action, "allocate %zu bytes on device %d", buffer->size,
             buffer->device);
    return cuda_set_error(buffer->gpu.cuda, result, action, error);
}

/* If there can be no fabric handle and `fabric` allows that, this succeeds without creating memory.
 * The device's attribute does not settle the matter: it is set even without an IMEX channel. */
static int create_with_fabric(gdrclient_buffer *buffer, gdrclient_fabric fabric, Error *error) {
    CudaResult result = CUDA_NOT_SUPPORTED;
    if (cuda_has_attribute(buffer->gpu.cuda, buffer->gpu.device, CUDA_ATTRIBUTE_FABRIC))
        result = create_with(buffer, CUDA_HANDLE_POSIX_FD | CUDA_HANDLE_FABRIC);
    switch (result) {
    case CUDA_OK:
        buffer->gpu.has_fabric = true;
        return 0;
    case CUDA_OUT_OF_MEMORY:
        return fail_to_allocate(buffer, result, error);
    case CUDA_NOT_PERMITTED:
        return buffer_do_without_fabric(
            buffer, fabric,
            view_opens_imex_channel() ? "the driver does not accept this process's IMEX channel"
                                      : "this process holds no IMEX channel",
            "Have the administrator make a channel in /dev/nvidia-caps-imex-channels, and pass it "
            "into the container.",
            error);
    default:
        return buffer_do_without_fabric(
            buffer, fabric, "this GPU or its driver has none",
            "Fabric handles need driver 550 or later, and a GPU on an NVLink fabric.", error);
    }
}

static int create(gdrclient_buffer *buffer, gdrclient_fabric fabric, Error *error) {
    if (fabric != GDRCLIENT_FABRIC_OFF) {
        int r = create_with_fabric(buffer, fabric, error);
        if (r < 0)
            return r;
    }
    if (buffer->gpu.has_handle)
        return 0;
    CudaResult result = create_with(buffer, CUDA_HANDLE_POSIX_FD);
    return result == CUDA_OK ? 0 : fail_to_allocate(buffer, result, error);
}

/* Memory that is allocated or wrapped here is on the buffer's own device, and takes its UUID. */
static int open_own_device(gdrclient_buffer *buffer, Error *error) {
    int r = open_device(buffer, error);
    if (r < 0)
        return r;
    r = device_get_uuid(buffer->gpu.cuda, buffer->gpu.device, &buffer->gpu.uuid, error);
    if (r < 0)
        return r;
    buffer->gpu.uuid_text = gpu_uuid_format(&buffer->gpu.uuid);
    return 0;
}

static int allocate(gdrclient_buffer *buffer, gdrclient_fabric fabric, Error *error) {
    int r = open_own_device(buffer, error);
    if (r < 0)
        return r;
    r = create(buffer, fabric, error);
    if (r < 0)
        return r;
    r = reserve_addresses(buffer, error);
    if (r < 0)
        return r;
    r = map_handle(buffer, buffer->gpu.handle, buffer->total_size, error);
    if (r < 0)
        return r;
    return finish(buffer, error);
}

int gpu_memory_adopt(gdrclient_buffer *buffer, Error *error) {
    return open_own_device(buffer, error);
}

/* A wrapped buffer keeps no handles, so this asks the driver for the one that is mapped `at` bytes
 * from the base. The caller releases it. */
static bool retain_wrapped_chunk(const gdrclient_buffer *buffer, size_t at, CudaHandle *ret,
                                 size_t *ret_size) {
    const Cuda *cuda = buffer->gpu.cuda;
    char *address = buffer->base + at;
    if (cuda->cuPointerGetAttribute(ret_size, CUDA_POINTER_MAPPING_SIZE, address_of(address)) !=
        CUDA_OK)
        return false;
    return *ret_size <= buffer->total_size - at &&
           cuda->cuMemRetainAllocationHandle(ret, address) == CUDA_OK;
}

static int export_chunk(const gdrclient_buffer *buffer, size_t at, SharedChunk *ret, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaHandle handle = buffer->gpu.handle;
    ret->size = buffer->total_size;
    if (buffer->gpu.is_wrapped && !retain_wrapped_chunk(buffer, at, &handle, &ret->size))
        return error_set_invalid(error, "buffer", "Keep it mapped while the buffer is in use.",
                                 "the wrapped range has been unmapped or mapped anew");

    CudaResult result = CUDA_OK;
    if (buffer->gpu.has_fabric)
        result =
            cuda->cuMemExportToShareableHandle(ret->fabric_handle, handle, CUDA_HANDLE_FABRIC, 0);
    if (result == CUDA_OK)
        result = cuda->cuMemExportToShareableHandle(&ret->fd, handle, CUDA_HANDLE_POSIX_FD, 0);
    if (buffer->gpu.is_wrapped)
        cuda->cuMemRelease(handle);
    return result == CUDA_OK ? 0 : cuda_set_error(cuda, result, "export the buffer", error);
}

static int reserve(gdrclient_buffer *buffer, Error *error) {
    buffer->gpu.uuid_text = gpu_uuid_format(&buffer->gpu.uuid);
    int r = open_device(buffer, error);
    if (r < 0 || buffer->is_staged)
        return r;
    return reserve_addresses(buffer, error);
}

static int map_chunk(gdrclient_buffer *buffer, const SharedChunk *chunk, Error *error) {
    const Cuda *cuda = buffer->gpu.cuda;
    CudaHandle handle = 0;
    CudaResult result;
    if (buffer->route == GDRCLIENT_ROUTE_FABRIC)
        result = cuda->cuMemImportFromShareableHandle(&handle, (void *)chunk->fabric_handle,
                                                      CUDA_HANDLE_FABRIC);
    else
        result = cuda_import_fd(cuda, chunk->fd, &handle);
    buffer->gpu.refusal = (DriverRefusal){.result = result};
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "import GPU memory", error);
    HeldChunk held = {.size = chunk->size, .handle = buffer->is_staged ? handle : 0};
    int r = buffer_hold_chunk(buffer, held, error);
    if (r >= 0 && buffer->is_staged) {
        buffer->mapped_size += chunk->size;
        return 0;
    }
    if (r >= 0)
        r = map_handle(buffer, handle, chunk->size, error);
    /* The mapping keeps the memory alive without the handle, which can cost an open file. */
    cuda->cuMemRelease(handle);
    return r;
}

/* Gets back the handles of the mapped chunks, and returns whether it has them all. */
static bool retain_handles(gdrclient_buffer *buffer) {
    char *address = buffer->base;
    FOR_EACH (chunk, buffer->chunks.items, buffer->chunks.count) {
        CudaHandle handle = 0;
        if (buffer->gpu.cuda->cuMemRetainAllocationHandle(&handle, address) != CUDA_OK)
            return false;
        chunk->handle = handle;
        address += chunk->size;
    }
    return true;
}

static void release_handles(gdrclient_buffer *buffer) {
    FOR_EACH (chunk, buffer->chunks.items, buffer->chunks.count) {
        if (chunk->handle)
            buffer->gpu.cuda->cuMemRelease(chunk->handle);
        chunk->handle = 0;
    }
}

static int unmap(gdrclient_buffer *buffer, Error *error) {
    if (buffer->mapped_size == 0)
        return 0;
    const Cuda *cuda = buffer->gpu.cuda;
    CudaResult result = cuda->cuMemUnmap(address_of(buffer->base), buffer->mapped_size);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "unmap GPU memory", error);
    buffer->mapped_size = 0;
    return 0;
}

/* Maps all of the chunks at the buffer's empty addresses, or none. */
static int place_chunks(gdrclient_buffer *buffer, const HeldChunks *chunks, Error *error) {
    int r = 0;
    for (size_t i = 0; r >= 0 && i < chunks->count; i++)
        r = map_handle(buffer, chunks->items[i].handle, chunks->items[i].size, error);
    if (r >= 0)
        r = finish(buffer, error);
    if (r < 0) {
        Error unused;
        (void)unmap(buffer, &unused);
        buffer->mapped_size = 0;
    }
    return r;
}

/* The driver maps only at empty addresses, so for a moment the buffer has no memory. */
static int replace(gdrclient_buffer *buffer, gdrclient_buffer *staged, Error *error) {
    bool can_go_back = !buffer->is_asleep && retain_handles(buffer);
    int r = unmap(buffer, error);
    if (r >= 0)
        r = place_chunks(buffer, &staged->chunks, error);
    Error unused;
    if (buffer->mapped_size == 0 && can_go_back)
        (void)place_chunks(buffer, &buffer->chunks, &unused);
    release_handles(buffer);
    release_handles(staged);
    return r;
}

/* The buffer keeps the context until it is released, because creating one takes about 0.2 s. */
static CudaResult get_context(gdrclient_buffer *buffer, CudaContext **ret) {
    const Cuda *cuda = buffer->gpu.cuda;
    *ret = atomic_load(&buffer->gpu.context);
    if (*ret)
        return CUDA_OK;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(ret, buffer->gpu.device);
    /* If another thread got there first, the buffer already holds its one reference. */
    if (result == CUDA_OK && atomic_exchange(&buffer->gpu.context, *ret))
        cuda->cuDevicePrimaryCtxRelease_v2(buffer->gpu.device);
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
    /* CUDA does not survive fork(), and a child may have reused the numbers of the driver's fds. */
    if (buffer->pid != getpid())
        return;
    const Cuda *cuda = buffer->gpu.cuda;
    if (buffer->base && buffer->mapped_size > 0)
        cuda->cuMemUnmap(address_of(buffer->base), buffer->mapped_size);
    if (buffer->base && !buffer->gpu.is_wrapped)
        cuda->cuMemAddressFree(address_of(buffer->base), buffer->total_size);
    release_handles(buffer);
    if (buffer->gpu.has_handle)
        cuda->cuMemRelease(buffer->gpu.handle);
    if (atomic_load(&buffer->gpu.context))
        cuda->cuDevicePrimaryCtxRelease_v2(buffer->gpu.device);
}

const MemoryKind gpu_memory = {
    .allocate = allocate,
    .export_chunk = export_chunk,
    .reserve = reserve,
    .map_chunk = map_chunk,
    .finish = finish,
    .copy = copy,
    .replace = replace,
    .unmap = unmap,
    .release = release,
};

#include "client/gdrctl/verify/trial_buffer.h"

#include <sys/mman.h>

#include "client/core/devices.h"
#include "client/gdrctl/library_session.h"

static int allocate_on_host(TrialBuffer *ret, Error *error) {
    void *address =
        mmap(NULL, TRIAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
        return error_set_errno(error, errno, "allocate host memory");
    *ret = (TrialBuffer){.address = address};
    return 0;
}

/* If this process does not see the GPU, the search fails at the first missing ordinal. */
static int open_gpu(const Cuda *cuda, const char *pci, CudaDevice *ret, Error *error) {
    for (int ordinal = 0;; ordinal++) {
        DeviceNames names;
        int r = device_get_names(cuda, ordinal, &names, error);
        if (r < 0)
            return r;
        if (string_equal(names.pci.text, pci))
            return device_open(cuda, ordinal, ret, error);
    }
}

int trial_enter_primary_context(const Cuda *cuda, CudaDevice device, Error *error) {
    CudaContext *context = NULL;
    CudaResult result = cuda->cuDevicePrimaryCtxRetain(&context, device);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "make a CUDA context", error);
    result = cuda->cuCtxPushCurrent_v2(context);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "make a CUDA context current", error);
    return 0;
}

int trial_create_allocation(const Cuda *cuda, CudaDevice device, CudaHandle *ret, size_t *ret_size,
                            Error *error) {
    CudaAllocationProperties properties = cuda_allocation_properties(device, CUDA_HANDLE_POSIX_FD);
    /* Without this flag, the memory cannot be registered as peer memory. */
    properties.flags.rdma_capable = cuda_has_attribute(cuda, device, CUDA_ATTRIBUTE_VMM_GDR);
    size_t granularity = 0;
    CudaResult result =
        cuda->cuMemGetAllocationGranularity(&granularity, &properties, CUDA_GRANULARITY_MINIMUM);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "allocate GPU memory", error);
    /* Both are powers of two, so the larger is a multiple of the granularity. */
    size_t size = u64_max(granularity, TRIAL_BYTES);
    result = cuda->cuMemCreate(ret, size, &properties, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "allocate GPU memory", error);
    *ret_size = size;
    return 0;
}

int trial_map_allocation(const Cuda *cuda, CudaDevice device, CudaHandle handle, size_t size,
                         void **ret, Error *error) {
    CudaAddress address = 0;
    CudaResult result = cuda->cuMemAddressReserve(&address, size, 0, 0, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "reserve GPU addresses", error);
    result = cuda->cuMemMap(address, size, 0, handle, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "map GPU memory", error);
    CudaAccess access = {{CUDA_LOCATION_DEVICE, device}, CUDA_ACCESS_READ_WRITE};
    result = cuda->cuMemSetAccess(address, size, &access, 1);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "give the GPU access to the buffer", error);
    *ret = (void *)(uintptr_t)address;
    return 0;
}

static int allocate_on_gpu(const char *pci, TrialBuffer *ret, Error *error) {
    const Cuda *cuda = NULL;
    int r = cuda_get(&cuda, error);
    if (r < 0)
        return r;
    CudaDevice device = 0;
    r = open_gpu(cuda, pci, &device, error);
    if (r < 0)
        return r;
    r = trial_enter_primary_context(cuda, device, error);
    if (r < 0)
        return r;
    CudaHandle handle = 0;
    size_t size = 0;
    r = trial_create_allocation(cuda, device, &handle, &size, error);
    if (r < 0)
        return r;
    TrialBuffer buffer = {0};
    r = trial_map_allocation(cuda, device, handle, size, &buffer.address, error);
    if (r < 0)
        return r;
    gdrclient_error *failure = NULL;
    if (gdrclient_wrap(buffer.address, size, NULL, &buffer.gpu_buffer, &failure) < 0)
        return library_take_error(failure, error);
    *ret = buffer;
    return 0;
}

int trial_buffer_allocate(const char *gpu, TrialBuffer *ret, Error *error) {
    return gpu ? allocate_on_gpu(gpu, ret, error) : allocate_on_host(ret, error);
}

int trial_buffer_write(const TrialBuffer *buffer, const uint8_t from[static TRIAL_BYTES],
                       Error *error) {
    gdrclient_error *failure = NULL;
    if (!buffer->gpu_buffer)
        memcpy(buffer->address, from, TRIAL_BYTES);
    else if (gdrclient_buffer_write(buffer->gpu_buffer, 0, from, TRIAL_BYTES, &failure) < 0)
        return library_take_error(failure, error);
    return 0;
}

int trial_buffer_read(const TrialBuffer *buffer, uint8_t to[static TRIAL_BYTES], Error *error) {
    gdrclient_error *failure = NULL;
    if (!buffer->gpu_buffer)
        memcpy(to, buffer->address, TRIAL_BYTES);
    else if (gdrclient_buffer_read(buffer->gpu_buffer, 0, to, TRIAL_BYTES, &failure) < 0)
        return library_take_error(failure, error);
    return 0;
}

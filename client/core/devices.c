#include "client/core/devices.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* This takes no lock, which a fork() could leave locked. Threads that race each fill a table, and
 * all use the one that was stored first. */
static int load(const Cuda **ret, Error *error) {
    static _Atomic(Cuda *) loaded;
    if (!atomic_load(&loaded)) {
        AUTO_FREE Cuda *cuda = calloc(1, sizeof(Cuda));
        if (!cuda)
            return error_set_no_memory(error);
        int r = cuda_load(cuda, SEARCH_LOADER_PATH, error);
        if (r < 0)
            return r;
        Cuda *none = NULL;
        if (atomic_compare_exchange_strong(&loaded, &none, cuda))
            cuda = NULL;
    }
    *ret = atomic_load(&loaded);
    return 0;
}

static _Atomic pid_t started_in;

bool cuda_is_started(void) {
    pid_t pid = atomic_load(&started_in);
    return pid != 0 && pid == getpid();
}

int cuda_get(const Cuda **ret, Error *error) {
    /* Starting again would slow every import. A child of fork() does ask, and so learns why not. */
    int r = load(ret, error);
    if (r < 0 || cuda_is_started())
        return r;
    r = cuda_initialize(*ret, error);
    if (r >= 0)
        atomic_store(&started_in, getpid());
    return r;
}

const Cuda *cuda_peek(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NULL;
    const Cuda *cuda = NULL;
    Error unused;
    int r = load(&cuda, &unused);
    dlclose(library);
    return r < 0 ? NULL : cuda;
}

int device_open(const Cuda *cuda, int ordinal, CudaDevice *ret, Error *error) {
    int count = 0;
    CudaResult result = cuda->cuDeviceGetCount(&count);
    if (result == CUDA_OK && (ordinal < 0 || ordinal >= count))
        return error_set(error, ERROR_NO_SUCH_GPU,
                         "Devices count from 0 in each process, whatever their number on the host.",
                         "there is no device %d: this process sees %d GPU%s", ordinal, count,
                         plural((size_t)count));
    if (result == CUDA_OK)
        result = cuda->cuDeviceGet(ret, ordinal);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "find the GPU", error);
    return 0;
}

int device_get_uuid(const Cuda *cuda, CudaDevice device, GpuUuid *ret, Error *error) {
    /* For a MIG instance the older call names the whole GPU, so the two differ only under MIG. */
    GpuUuid own = {0};
    GpuUuid whole = {0};
    CudaResult result = cuda->cuDeviceGetUuid_v2(own.bytes, device);
    if (result == CUDA_OK)
        result = cuda->cuDeviceGetUuid(whole.bytes, device);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "read the GPU's UUID", error);
    own.is_mig = !gpu_uuid_equal(&own, &whole);
    *ret = own;
    return 0;
}

static int device_get_pci(const Cuda *cuda, CudaDevice device, PciAddress *ret, Error *error) {
    char text[32] = "";
    CudaResult result = cuda->cuDeviceGetPCIBusId(text, sizeof text - 1, device);
    if (result == CUDA_OK && pci_address_parse(text, ret) < 0)
        result = CUDA_UNKNOWN;
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "read the GPU's PCI address", error);
    return 0;
}

int device_get_names(const Cuda *cuda, int ordinal, DeviceNames *ret, Error *error) {
    CudaDevice device = 0;
    GpuUuid uuid;
    PciAddress pci = {0};
    int r = device_open(cuda, ordinal, &device, error);
    if (r < 0)
        return r;
    r = device_get_uuid(cuda, device, &uuid, error);
    if (r < 0)
        return r;
    r = device_get_pci(cuda, device, &pci, error);
    if (r < 0)
        return r;
    *ret = (DeviceNames){.uuid = gpu_uuid_format(&uuid), .pci = pci_address_format(pci)};
    return 0;
}

int device_find(const Cuda *cuda, const GpuUuid *uuid) {
    CudaDevice device;
    for (int ordinal = 0; cuda->cuDeviceGet(&device, ordinal) == CUDA_OK; ordinal++) {
        GpuUuid own = {0};
        if (cuda->cuDeviceGetUuid_v2(own.bytes, device) == CUDA_OK && gpu_uuid_equal(&own, uuid))
            return ordinal;
    }
    return -1;
}

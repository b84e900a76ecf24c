#include "daemon/relay/regions.h"

#include <sys/mman.h>

#include "daemon/broker/fd_checks.h"
#include "daemon/relay/host_memory.h"

static const Cuda *cuda_of(const Regions *regions) {
    return &regions->gpu->worker->cuda;
}

static void unmap(Regions *regions, const Region *region) {
    if (region->is_host) {
        munmap((void *)(uintptr_t)region->address, region->size);
        regions->host_bytes -= region->size;
    } else {
        cuda_of(regions)->cuMemUnmap(region->address, region->size);
        cuda_of(regions)->cuMemAddressFree(region->address, region->size);
    }
}

static int grant_access(const Regions *regions, const Region *region, uint64_t devices,
                        Error *error) {
    for (CudaDevice device = 0; device < ENGINES_MAX; device++) {
        if (!(devices >> device & 1))
            continue;
        CudaAccess access = {{CUDA_LOCATION_DEVICE, device}, CUDA_ACCESS_READ_WRITE};
        CudaResult result =
            cuda_of(regions)->cuMemSetAccess(region->address, region->size, &access, 1);
        if (result != CUDA_OK)
            return cuda_set_error(cuda_of(regions), result, "give the relay access to the memory",
                                  error);
    }
    return 0;
}

static int map_on_gpu(Regions *regions, int fd, Region *region, Error *error) {
    const Gpu *gpu = regions->gpu;
    CudaAddress address = 0;
    int r = fd_check_chunk(fd, error);
    if (r < 0)
        return r;
    CudaResult result = cuda_of(regions)->cuMemAddressReserve(&address, region->size, 0, 0, 0);
    if (result != CUDA_OK)
        return worker_refuse_size(gpu->worker, region->size, result, error);
    r = worker_map_chunk(gpu->worker, gpu->device, fd, region->size, address, error);
    if (r < 0) {
        cuda_of(regions)->cuMemAddressFree(address, region->size);
        return r;
    }
    region->address = address;
    r = grant_access(regions, region, regions->writers | UINT64_C(1) << gpu->device, error);
    if (r < 0)
        unmap(regions, region);
    return r;
}

/* The size is limited because the relay's page tables count as gdrd's memory. */
static int map_on_host(Regions *regions, int fd, Region *region, Error *error) {
    if (region->size > RELAY_HOST_BYTES_MAX - regions->host_bytes)
        return error_set(error, ERROR_LIMIT_REACHED,
                         "Set NCCL_NET_GDR_LEVEL=SYS, lower NCCL_BUFFSIZE, or use fewer "
                         "communicators.",
                         "a rank can register at most %d MiB of host memory with the relay",
                         (int)(RELAY_HOST_BYTES_MAX / MIB));
    void *address = NULL;
    int r = host_memory_map(fd, region->size, &address, error);
    if (r < 0)
        return r;
    region->address = (uintptr_t)address;
    regions->host_bytes += region->size;
    return 0;
}

int regions_add(Regions *regions, int fd, uint64_t size, bool is_host, uint64_t *ret,
                Error *error) {
    if (size == 0)
        return error_set(error, ERROR_BAD_MESSAGE, "Use the plugin of the host's release of gdrd.",
                         "gdrd's relay was given memory without a size");
    uint64_t number = 0;
    while (number < RELAY_REGIONS_MAX && regions->items[number].size != 0)
        number++;
    if (number == RELAY_REGIONS_MAX)
        return error_set(error, ERROR_LIMIT_REACHED, "Use fewer communicators or channels.",
                         "a rank can register at most %d buffers with the relay",
                         RELAY_REGIONS_MAX);
    Region region = {.size = size, .is_host = is_host};
    int r = (is_host ? map_on_host : map_on_gpu)(regions, fd, &region, error);
    if (r < 0)
        return r;
    engines_pause();
    regions->items[number] = region;
    engines_resume();
    *ret = number;
    return 0;
}

void regions_remove(Regions *regions, uint64_t number) {
    if (number >= RELAY_REGIONS_MAX || regions->items[number].size == 0)
        return;
    Region region = regions->items[number];
    engines_pause();
    regions->items[number] = (Region){0};
    engines_resume();
    engines_drain();
    unmap(regions, &region);
}

int regions_admit_writer(Regions *regions, const Gpu *writer, Error *error) {
    uint64_t bit = UINT64_C(1) << writer->device;
    if (writer == regions->gpu || regions->writers & bit)
        return 0;
    FOR_EACH_ELEMENT (region, regions->items) {
        int r =
            region->size > 0 && !region->is_host ? grant_access(regions, region, bit, error) : 0;
        if (r < 0)
            return r;
    }
    regions->writers |= bit;
    return 0;
}

void regions_release(Regions *regions) {
    FOR_EACH_ELEMENT (region, regions->items)
        if (region->size > 0)
            unmap(regions, region);
}

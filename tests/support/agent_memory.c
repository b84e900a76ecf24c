/* The agent's commands for memory that the library did not allocate, and for files. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "common/driver/cuda_driver.h"
#include "tests/support/agent.h"
#include "tests/support/pattern.h"

/* vmm COUNT CHUNK_SIZE HANDLE_TYPES: maps chunks end to end on device 0, as an allocator would. */
int run_vmm(void) {
    Cuda cuda;
    Error error;
    struct rlimit files;
    size_t count = (size_t)number(1);
    size_t size = (size_t)number(2);
    CudaAllocationProperties properties = cuda_allocation_properties(0, (int)number(3));
    CudaAccess access = {{CUDA_LOCATION_DEVICE, 0}, CUDA_ACCESS_READ_WRITE};
    CudaAddress base = 0;
    /* The stand-in keeps an fd open for each chunk. */
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (cuda_load(&cuda, SEARCH_LOADER_PATH, &error) < 0 || cuda_initialize(&cuda, &error) < 0 ||
        cuda.cuMemAddressReserve(&base, (count + 1) * size, 0, 0, 0) != CUDA_OK)
        return -ENODEV;
    for (size_t i = 0; i < count; i++) {
        CudaHandle handle = 0;
        if (cuda.cuMemCreate(&handle, size, &properties, 0) != CUDA_OK ||
            cuda.cuMemMap(base + i * size, size, 0, handle, 0) != CUDA_OK)
            return -ENOMEM;
        cuda.cuMemRelease(handle);
    }
    agent.foreign = (char *)(uintptr_t)base;
    return cuda.cuMemSetAccess(base, count * size, &access, 1) == CUDA_OK ? 0 : -EIO;
}

/* wrap SLOT OFFSET SIZE */
int run_wrap(void) {
    return describe(gdrclient_wrap(agent.foreign + number(2), (size_t)number(3), agent.options,
                                   slot(), &agent.error));
}

/* malloc DEVICE SIZE */
int run_malloc(void) {
    size_t size = (size_t)number(2);
    if (number(1) == GDRCLIENT_HOST) {
        agent.foreign = malloc(size);
        return 0;
    }
    pattern_current_context(true);
    CudaResult (*allocate)(CudaAddress *, size_t) =
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemAlloc_v2");
    return allocate((CudaAddress *)&agent.foreign, size) == CUDA_OK ? 0 : -ENOMEM;
}

/* load SLOT PATH FILE_OFFSET BUFFER_OFFSET SIZE */
int run_load(void) {
    AUTO_CLOSE int fd = open(agent.words[2], O_RDONLY | O_CLOEXEC);
    gdrclient_loader *loader = NULL;
    int r = gdrclient_loader_new(*slot(), &loader, &agent.error);
    if (r == 0)
        r = gdrclient_loader_copy(loader, fd, (uint64_t)number(3), (size_t)number(4),
                                  (size_t)number(5), &agent.error);
    gdrclient_loader_free(loader);
    return r;
}

/* The agent's commands for routes, copies and memory of its own. */
#include <sys/resource.h>

#include "common/cuda_driver.h"
#include "tests/support/agent.h"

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
    /* The stand-in keeps a descriptor for each. */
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

/* SLOT NAME OFFSET BUFFER_OFFSET SIZE */
static int copy(__typeof__(gdrclient_copy_from) *call) {
    return describe(call(agent.client, agent.words[2], (size_t)number(3), *slot(),
                         (size_t)number(4), (size_t)number(5), agent.options, &agent.error));
}

int run_copy_from(void) {
    return copy(gdrclient_copy_from);
}

int run_copy_to(void) {
    return copy(gdrclient_copy_to);
}

/* routes NAME DEVICE */
int run_routes(void) {
    gdrclient_routes *routes = NULL;
    int r = gdrclient_try_routes(agent.client, agent.words[1], (int)number(2), agent.options,
                                 &routes, &agent.error);
    writer_begin_array(&agent.reply, "routes");
    for (size_t i = 0; i < gdrclient_routes_count(routes); i++) {
        writer_begin_object(&agent.reply, NULL);
        writer_uint(&agent.reply, "route", gdrclient_routes_route(routes, i));
        writer_bool(&agent.reply, "works", gdrclient_routes_works(routes, i));
        writer_string(&agent.reply, "obstacle", gdrclient_routes_obstacle(routes, i));
        writer_string(&agent.reply, "remedy", gdrclient_routes_remedy(routes, i));
        writer_end_object(&agent.reply);
    }
    writer_end_array(&agent.reply);
    gdrclient_routes_free(routes);
    return r;
}

int run_describe(void) {
    char text[GDRCLIENT_DESCRIPTOR_BYTES] = "";
    int r = gdrclient_buffer_describe(agent.client, *slot(), text, &agent.error);
    writer_string(&agent.reply, "text", text);
    return r;
}

/* import_descriptor SLOT TEXT DEVICE */
int run_import_descriptor(void) {
    return describe(gdrclient_import_descriptor(agent.client, agent.words[2], (int)number(3),
                                                agent.options, slot(), &agent.error));
}

/* The stand-in libcuda's cuGetProcAddress(), through which CUDA's runtime finds every other call.
 */
#include "tests/standin/cuda_ipc.h"

#define SYMBOL_NOT_FOUND 1
#define RESULT_NOT_FOUND 500

typedef struct {
    const char *symbol;
    void *function;
    int first_version;
} EntryPoint;

/* The first match counts. The two calls that have both versions come before the others. */
#define ENTRY_POINT(symbol, parameters) {#symbol, symbol, 0},
static const EntryPoint entry_points[] = {{"cuGetProcAddress_v2", cuGetProcAddress_v2, 12000},
                                          {"cuGetProcAddress", cuGetProcAddress, 0},
                                          {"cuIpcOpenMemHandle_v2", cuIpcOpenMemHandle_v2, 11000},
                                          {"cuIpcOpenMemHandle", cuIpcOpenMemHandle, 0},
                                          CUDA_FUNCTIONS(ENTRY_POINT)
                                              CUDA_NEWER_FUNCTIONS(ENTRY_POINT)};

CudaResult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                               int *status) {
    (void)flags;
    *function = NULL;
    FOR_EACH_ELEMENT (entry, entry_points) {
        const char *suffix = string_after(entry->symbol, name);
        if (!*function && version >= entry->first_version &&
            (string_equal(suffix, "") || string_equal(suffix, "_v2")))
            *function = entry->function;
    }
    if (status)
        *status = *function ? 0 : SYMBOL_NOT_FOUND;
    return CUDA_OK;
}

CudaResult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    cuGetProcAddress_v2(name, function, version, flags, NULL);
    return *function ? CUDA_OK : RESULT_NOT_FOUND;
}

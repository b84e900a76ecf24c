/* A mapping of host or GPU memory, and the operations in which the two kinds differ. */
#pragma once

#include <stdatomic.h>

#include "client/lib/devices.h"
#include "client/lib/errors.h"

typedef struct {
    /* Sets up a buffer of `size` bytes for its `device`, mapped and ready to export. */
    int (*allocate)(gdrclient_buffer *buffer, Error *error);
    /* Returns a new descriptor of an allocated buffer. */
    int (*export)(const gdrclient_buffer *buffer, int *ret, Error *error);

    /* An import reserves `total_size`, maps the chunks in order, and finishes. */
    int (*reserve)(gdrclient_buffer *buffer, Error *error);
    int (*map_chunk)(gdrclient_buffer *buffer, int fd, size_t size, Error *error);
    int (*finish)(gdrclient_buffer *buffer, Error *error);

    int (*copy)(gdrclient_buffer *buffer, void *to, const void *from, size_t size, bool is_write,
                Error *error);
    /* Undoes as much as has been done. */
    void (*release)(gdrclient_buffer *buffer);
} MemoryKind;

extern const MemoryKind host_memory;
extern const MemoryKind gpu_memory;

struct gdrclient_buffer {
    const MemoryKind *kind;
    gdrclient_route route;
    int device;
    char *base;
    size_t total_size;
    size_t mapped_size;
    size_t offset;
    size_t size;
    bool is_rdma_capable;
    _Atomic(uint64_t) generation;

    void *metadata; /* a mapping, whichever way it travelled */
    size_t metadata_size;

    int memfd; /* of allocated host memory */
    struct {
        const Cuda *cuda;
        CudaDevice device;
        GpuUuid uuid;
        GpuUuidText uuid_text;
        bool has_handle; /* of allocated memory */
        CudaHandle handle;
        _Atomic(CudaContext *) context;
    } gpu;
};

#define AUTO_BUFFER AUTO(buffer_release_indirect) gdrclient_buffer

int buffer_new(const MemoryKind *kind, gdrclient_route route, int device, gdrclient_buffer **ret,
               Error *error);

/* On `device`, which is an ordinal or GDRCLIENT_HOST. */
int buffer_allocate(int device, size_t size, gdrclient_buffer **ret, Error *error);

static inline void buffer_release_indirect(gdrclient_buffer **buffer) {
    gdrclient_release(*buffer);
}

/* An allocation is never empty, though the buffer in it may be. */
static inline size_t allocation_size(size_t size, size_t granularity) {
    return (size_max(size, 1) + granularity - 1) / granularity * granularity;
}

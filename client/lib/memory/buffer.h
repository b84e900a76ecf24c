/* A buffer is a range of host or GPU memory that is mapped in this process.
 *
 * Memory is shared only in whole allocations, which are called chunks. A buffer's chunks are mapped
 * end to end from `base` and have `total_size` bytes, of which the caller's are the `size` bytes at
 * `offset`. Memory that the library allocates is one chunk; wrapped memory can be many. Whatever
 * differs between host and GPU memory is behind MemoryKind. */
#pragma once

#include <stdatomic.h>

#include "client/core/connection.h"
#include "client/core/devices.h"
#include "client/core/route.h"
#include "client/lib/errors.h"
#include "client/lib/watch/hold.h"
#include "common/text.h"
#include "proto/types/wire_limits.h"

/* A chunk in the form in which it travels between processes. */
typedef struct {
    int fd;
    size_t size;
    uint8_t fabric_handle[FABRIC_HANDLE_BYTES]; /* if the buffer has one, or comes by that route */
} SharedChunk;

/* A chunk that a buffer has mapped from its shared form. */
typedef struct {
    size_t size;
    CudaHandle handle; /* of GPU memory, during a remap; otherwise 0 */
} HeldChunk;

typedef struct {
    HeldChunk *items;
    size_t count;
} HeldChunks;

/* The connection on which gdrd holds a buffer for copies; see share/broker_copy.h. */
typedef struct {
    Connection *connection;
    char socket_path[]; /* of that gdrd */
} Attachment;

typedef struct {
    /* Allocates and maps memory for a buffer whose `size` and `device` are set. */
    int (*allocate)(gdrclient_buffer *buffer, gdrclient_fabric fabric, Error *error);
    /* Gives the chunk that starts `at` bytes from `base`. The caller closes its fd. */
    int (*export_chunk)(const gdrclient_buffer *buffer, size_t at, SharedChunk *ret, Error *error);

    /* An import reserves addresses for `total_size`, maps the chunks in order, and finishes. The
     * chunks' fds are only borrowed. */
    int (*reserve)(gdrclient_buffer *buffer, Error *error);
    int (*map_chunk)(gdrclient_buffer *buffer, const SharedChunk *chunk, Error *error);
    int (*finish)(gdrclient_buffer *buffer, Error *error);

    /* Copies from host memory into the buffer if `is_write`, and otherwise the other way. */
    int (*copy)(gdrclient_buffer *buffer, void *to, const void *from, size_t size, bool is_write,
                Error *error);
    /* Maps the chunks of `staged` in place of the buffer's, and leaves both lists as they are.
     * After a failure the old chunks are mapped, or else `mapped_size` is 0. */
    int (*replace)(gdrclient_buffer *buffer, gdrclient_buffer *staged, Error *error);
    /* Unmaps the chunks, and keeps their addresses reserved. */
    int (*unmap)(gdrclient_buffer *buffer, Error *error);
    /* Frees the memory and the addresses, also of a buffer that is only half built. */
    void (*release)(gdrclient_buffer *buffer);
} MemoryKind;

extern const MemoryKind host_memory;
extern const MemoryKind gpu_memory;

struct gdrclient_buffer {
    const MemoryKind *kind;
    gdrclient_route route;
    int device; /* the ordinal that has access, or GDRCLIENT_HOST */
    char *base;
    size_t total_size;
    size_t mapped_size; /* how much of total_size the library has mapped so far */
    size_t offset;
    size_t size;
    atomic_size_t loan_count; /* live DLPack tensors, each of which calls gdrclient_release() */
    bool is_own;              /* false for a mapping of another process's memory */
    bool is_read_only;
    bool is_staged; /* it only holds the memory for a remap; see share/remap.c */
    bool is_asleep;
    atomic_bool is_changing; /* while a thread remaps it or puts it to sleep */
    _Atomic(void *) stream;  /* that its release waits for; see ordering.h */
    HeldChunks chunks;
    Hold hold;                  /* on `mapped_generation`, for as long as its memory is mapped */
    uint64_t mapped_generation; /* unlike `generation`, a copy does not change it */
    char *layout;               /* the publisher's label, or NULL */
    Text note;
    _Atomic(gdrclient_copy_path) copy_path;
    _Atomic(Attachment *) attachment; /* NULL if there is none, or while a copy is using it */
    _Atomic(uint64_t) generation;
    _Atomic(uint64_t) host_name_hash; /* of the last host export that it was copied with; or 0 */

    void *metadata; /* from mmap(), also if it came within the reply */
    size_t metadata_size;

    int memfd; /* of host memory that was allocated here; otherwise -1 */
    FileIdentity memfd_identity;
    size_t hole_size; /* how much of its host memory had no pages when it was mapped */
    pid_t pid;        /* of the process that made the buffer, if that is GPU memory */
    struct {
        const Cuda *cuda;
        CudaDevice device;
        GpuUuid uuid; /* of the GPU that holds the memory, which need not be `device` */
        GpuUuidText uuid_text;
        bool has_handle; /* only memory that was allocated here keeps one */
        CudaHandle handle;
        bool is_wrapped; /* the caller has mapped it, and will unmap it */
        bool has_fabric;
        DriverRefusal refusal;          /* the driver's last answer while importing */
        _Atomic(CudaContext *) context; /* the primary context, once a copy has retained it */
    } gpu;
};

#define AUTO_BUFFER AUTO(buffer_release_indirect) gdrclient_buffer

/* Makes a buffer that has no memory yet. */
int buffer_new(const MemoryKind *kind, gdrclient_route route, int device, gdrclient_buffer **ret,
               Error *error);
/* Makes a buffer with new memory of that kind. */
int buffer_allocate(const MemoryKind *kind, int device, size_t size, gdrclient_fabric fabric,
                    gdrclient_buffer **ret, Error *error);
/* Records in the note why the buffer has no fabric handle, or fails if `fabric` requires one. */
int buffer_do_without_fabric(gdrclient_buffer *buffer, gdrclient_fabric fabric, const char *reason,
                             const char *remedy, Error *error);
/* Fails unless the range lies within the buffer. `what` names the buffer in the error. */
int buffer_check_range(const gdrclient_buffer *buffer, size_t offset, size_t size, const char *what,
                       Error *error);
/* Fails if the buffer is asleep, or if `is_write` and it is read-only. */
int buffer_check_access(const gdrclient_buffer *buffer, bool is_write, Error *error);
/* Waits for the work on `stream`, which has the form that ordering.h describes. */
int buffer_wait_for(const gdrclient_buffer *buffer, void *stream, Error *error);
/* Adds a chunk to the buffer's list, which on success owns its handle. */
int buffer_hold_chunk(gdrclient_buffer *buffer, HeldChunk chunk, Error *error);
/* Empties that list, which must hold no handle any more. */
void buffer_drop_chunks(gdrclient_buffer *buffer);
/* Copies from `host` into the buffer if `is_write`, and otherwise the other way. */
int buffer_copy(gdrclient_buffer *buffer, size_t offset, void *host, size_t size, bool is_write,
                Error *error);
/* Allocates every page that an own host buffer still lacks. The kernel charges a page to the cgroup
 * that touches it first, so a hole would be charged to a reader. It fails with ERROR_NO_MEMORY
 * rather than let the OOM killer end this process, as far as that can be foreseen. */
int host_memory_commit(const gdrclient_buffer *buffer, Deadline *deadline, Error *error);
/* Fails with ERROR_NO_MEMORY if an imported host buffer has holes that do not fit this process,
 * which the OOM killer would end for reading them. */
int host_memory_check_holes(const gdrclient_buffer *buffer, Error *error);
/* Fills in the GPU's identity for a wrapped buffer whose range has been set. */
int gpu_memory_adopt(gdrclient_buffer *buffer, Error *error);
/* Ends the connection, so that gdrd lets go of the buffer's memory. */
void attachment_free(Attachment *attachment);

static inline void buffer_release_indirect(gdrclient_buffer **buffer) {
    gdrclient_release(*buffer);
}

/* Rounds `size` up to the granularity. An empty buffer still gets an allocation. */
static inline size_t allocation_size(size_t size, size_t granularity) {
    return (u64_max(size, 1) + granularity - 1) / granularity * granularity;
}

#include "client/lib/memory/buffer.h"

#include <sys/mman.h>

#include "client/lib/memory/ordering.h"

int buffer_new(const MemoryKind *kind, gdrclient_route route, int device, gdrclient_buffer **ret,
               Error *error) {
    gdrclient_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return error_set_no_memory(error);
    buffer->kind = kind;
    buffer->route = route;
    buffer->device = device;
    buffer->is_own = route == GDRCLIENT_ROUTE_LOCAL;
    buffer->memfd = -1;
    *ret = buffer;
    return 0;
}

int buffer_allocate(const MemoryKind *kind, int device, size_t size, gdrclient_fabric fabric,
                    gdrclient_buffer **ret, Error *error) {
    if (size > EXPORT_BYTES_MAX)
        return error_set_invalid(error, "size", "Check how the size was computed.",
                                 "%zu bytes are more than any memory", size);
    AUTO_BUFFER *buffer = NULL;
    int r = buffer_new(kind, GDRCLIENT_ROUTE_LOCAL, device, &buffer, error);
    if (r < 0)
        return r;
    buffer->size = size;
    r = kind->allocate(buffer, fabric, error);
    if (r < 0)
        return r;
    *ret = MOVE(buffer);
    return 0;
}

void attachment_free(Attachment *attachment) {
    if (!attachment)
        return;
    connection_free(attachment->connection);
    free(attachment);
}

int buffer_hold_chunk(gdrclient_buffer *buffer, HeldChunk chunk, Error *error) {
    HeldChunks *chunks = &buffer->chunks;
    HeldChunk *items = reallocarray(chunks->items, chunks->count + 1, sizeof *items);
    if (!items)
        return error_set_no_memory(error);
    items[chunks->count++] = chunk;
    chunks->items = items;
    return 0;
}

void buffer_drop_chunks(gdrclient_buffer *buffer) {
    free(buffer->chunks.items);
    buffer->chunks = (HeldChunks){0};
}

int buffer_wait_for(const gdrclient_buffer *buffer, void *stream, Error *error) {
    if (!stream)
        return 0;
    if (buffer->device != GDRCLIENT_HOST)
        return stream_wait(buffer->gpu.cuda, buffer->gpu.device, stream, error);
    const Cuda *cuda = stream == GDRCLIENT_ALL_STREAMS ? NULL : cuda_peek();
    return cuda ? stream_wait(cuda, GDRCLIENT_HOST, stream, error) : 0;
}

static void wait_before_release(const gdrclient_buffer *buffer) {
    if (buffer->is_asleep || (buffer->device != GDRCLIENT_HOST && buffer->pid != getpid()))
        return;
    /* Work from before a capture can still be running, and the stream cannot be asked about it. */
    Error error;
    if (buffer_wait_for(buffer, atomic_load(&buffer->stream), &error) < 0 &&
        error.code == ERROR_INVALID_ARGUMENT)
        (void)buffer_wait_for(buffer, GDRCLIENT_ALL_STREAMS, &error);
}

/* The caller and each DLPack tensor release the buffer once, and the last of them frees it. */
void gdrclient_release(gdrclient_buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->loan_count, 1) > 0)
        return;
    wait_before_release(buffer);
    attachment_free(atomic_load(&buffer->attachment));
    buffer->kind->release(buffer);
    buffer_drop_chunks(buffer);
    hold_release(&buffer->hold);
    free(buffer->layout);
    text_release(&buffer->note);
    if (buffer->metadata)
        munmap(buffer->metadata, buffer->metadata_size);
    free(buffer);
}

int buffer_do_without_fabric(gdrclient_buffer *buffer, gdrclient_fabric fabric, const char *reason,
                             const char *remedy, Error *error) {
    if (fabric == GDRCLIENT_FABRIC_REQUIRE)
        return error_set(error, ERROR_NO_FABRIC, remedy,
                         "cannot give the buffer a fabric handle: %s", reason);
    text_append(&buffer->note, reason);
    return 0;
}

void *gdrclient_buffer_address(const gdrclient_buffer *buffer) {
    return buffer ? buffer->base + buffer->offset : NULL;
}

size_t gdrclient_buffer_size(const gdrclient_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

int gdrclient_buffer_device(const gdrclient_buffer *buffer) {
    return buffer ? buffer->device : GDRCLIENT_HOST;
}

const char *gdrclient_buffer_gpu(const gdrclient_buffer *buffer) {
    return buffer && buffer->device != GDRCLIENT_HOST ? buffer->gpu.uuid_text.text : NULL;
}

gdrclient_route gdrclient_buffer_route(const gdrclient_buffer *buffer) {
    return buffer ? buffer->route : GDRCLIENT_ROUTE_LOCAL;
}

const char *gdrclient_buffer_note(const gdrclient_buffer *buffer) {
    return buffer && buffer->note.length > 0 ? text_string(&buffer->note) : NULL;
}

gdrclient_copy_path gdrclient_buffer_copy_path(const gdrclient_buffer *buffer) {
    return buffer ? atomic_load(&buffer->copy_path) : GDRCLIENT_COPY_NONE;
}

bool gdrclient_buffer_has_fabric(const gdrclient_buffer *buffer) {
    return buffer && buffer->gpu.has_fabric;
}

size_t gdrclient_buffer_exposed_size(const gdrclient_buffer *buffer) {
    return buffer ? buffer->total_size : 0;
}

/* The RDMA flag given at allocation is only a request, so this asks the driver what it granted. */
bool gdrclient_buffer_is_rdma_capable(const gdrclient_buffer *buffer) {
    if (!buffer || buffer->device == GDRCLIENT_HOST)
        return buffer != NULL;
    int is_capable = 0;
    return buffer->pid == getpid() &&
           buffer->gpu.cuda->cuPointerGetAttribute(&is_capable, CUDA_POINTER_RDMA_CAPABLE,
                                                   (uintptr_t)buffer->base) == CUDA_OK &&
           is_capable != 0;
}

bool gdrclient_buffer_is_read_only(const gdrclient_buffer *buffer) {
    return buffer && buffer->is_read_only;
}

bool gdrclient_buffer_is_asleep(const gdrclient_buffer *buffer) {
    return buffer && buffer->is_asleep;
}

uint64_t gdrclient_buffer_generation(const gdrclient_buffer *buffer) {
    return buffer ? atomic_load(&buffer->generation) : 0;
}

const void *gdrclient_buffer_metadata(const gdrclient_buffer *buffer, size_t *ret_size) {
    if (ret_size)
        *ret_size = buffer ? buffer->metadata_size : 0;
    return buffer ? buffer->metadata : NULL;
}

int buffer_check_range(const gdrclient_buffer *buffer, size_t offset, size_t size, const char *what,
                       Error *error) {
    if (size <= buffer->size && offset <= buffer->size - size)
        return 0;
    return error_set_invalid(error, "size", "Give a range that lies within it.",
                             "%zu bytes at offset %zu pass the end of %s, which has %zu", size,
                             offset, what, buffer->size);
}

int buffer_check_access(const gdrclient_buffer *buffer, bool is_write, Error *error) {
    if (buffer->is_asleep)
        return error_set_invalid(error, "buffer", "Wake it first, by remapping it.",
                                 "the buffer is asleep, and has no memory");
    if (is_write && buffer->is_read_only)
        return error_set(error, ERROR_READ_ONLY,
                         "Write to a buffer of your own, and publish that if others need it.",
                         "the buffer is mapped read-only");
    return 0;
}

int buffer_copy(gdrclient_buffer *buffer, size_t offset, void *host, size_t size, bool is_write,
                Error *error) {
    int r = buffer_check_range(buffer, offset, size, "the buffer", error);
    if (r < 0)
        return r;
    r = buffer_check_access(buffer, is_write, error);
    if (r < 0 || size == 0)
        return r;
    char *inside = buffer->base + buffer->offset + offset;
    if (is_write)
        return buffer->kind->copy(buffer, inside, host, size, true, error);
    return buffer->kind->copy(buffer, host, inside, size, false, error);
}

int gdrclient_buffer_write(gdrclient_buffer *buffer, size_t offset, const void *from, size_t size,
                           gdrclient_error **ret_error) {
    if (!buffer || (!from && size > 0))
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = buffer_copy(buffer, offset, (void *)from, size, true, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_buffer_read(gdrclient_buffer *buffer, size_t offset, void *to, size_t size,
                          gdrclient_error **ret_error) {
    if (!buffer || (!to && size > 0))
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = buffer_copy(buffer, offset, to, size, false, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_buffer_set_stream(gdrclient_buffer *buffer, void *stream) {
    if (!buffer || (uintptr_t)stream == CUDA_STREAM_PER_THREAD)
        return -EINVAL;
    atomic_store(&buffer->stream, stream_from_caller(stream));
    return 0;
}

int gdrclient_buffer_synchronize(gdrclient_buffer *buffer, gdrclient_error **ret_error) {
    if (!buffer)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = 0;
    if (buffer->device != GDRCLIENT_HOST)
        r = device_synchronize(buffer->gpu.cuda, buffer->gpu.device, &error);
    return error_deliver(r, &error, ret_error);
}

#include "client/lib/buffer.h"

#include <sys/mman.h>

int buffer_new(const MemoryKind *kind, gdrclient_route route, int device, gdrclient_buffer **ret,
               Error *error) {
    gdrclient_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return error_set_no_memory(error);
    buffer->kind = kind;
    buffer->route = route;
    buffer->device = device;
    buffer->memfd = -1;
    *ret = buffer;
    return 0;
}

void gdrclient_release(gdrclient_buffer *buffer) {
    if (!buffer)
        return;
    buffer->kind->release(buffer);
    if (buffer->metadata)
        munmap(buffer->metadata, buffer->metadata_size);
    free(buffer);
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
    return buffer && buffer->kind == &gpu_memory ? buffer->gpu.uuid_text.text : NULL;
}

gdrclient_route gdrclient_buffer_route(const gdrclient_buffer *buffer) {
    return buffer ? buffer->route : GDRCLIENT_ROUTE_LOCAL;
}

bool gdrclient_buffer_is_rdma_capable(const gdrclient_buffer *buffer) {
    return buffer && buffer->is_rdma_capable;
}

uint64_t gdrclient_buffer_generation(const gdrclient_buffer *buffer) {
    return buffer ? atomic_load(&buffer->generation) : 0;
}

const void *gdrclient_buffer_metadata(const gdrclient_buffer *buffer, size_t *ret_size) {
    if (ret_size)
        *ret_size = buffer ? buffer->metadata_size : 0;
    return buffer ? buffer->metadata : NULL;
}

static int copy_range(gdrclient_buffer *buffer, size_t offset, void *host, size_t size,
                      bool is_write, Error *error) {
    if (size > buffer->size || offset > buffer->size - size)
        return error_set_invalid(error, "size", "Stay within gdrclient_buffer_size().",
                                 "%zu bytes at offset %zu pass the end of a buffer of %zu", size,
                                 offset, buffer->size);
    if (size == 0)
        return 0;
    char *inside = buffer->base + buffer->offset + offset;
    return buffer->kind->copy(buffer, is_write ? inside : host, is_write ? host : inside, size,
                              is_write, error);
}

int gdrclient_buffer_write(gdrclient_buffer *buffer, size_t offset, const void *from, size_t size,
                           gdrclient_error **ret_error) {
    Error error;
    int r = buffer && (from || size == 0)
                ? copy_range(buffer, offset, (void *)from, size, true, &error)
                : error_set_null_argument(&error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_buffer_read(gdrclient_buffer *buffer, size_t offset, void *to, size_t size,
                          gdrclient_error **ret_error) {
    Error error;
    int r = buffer && (to || size == 0) ? copy_range(buffer, offset, to, size, false, &error)
                                        : error_set_null_argument(&error);
    return error_deliver(r, &error, ret_error);
}

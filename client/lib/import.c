/* From a name to a mapping. */
#include <sys/mman.h>

#include "client/lib/buffer.h"
#include "client/lib/client.h"
#include "common/hex.h"
#include "proto/export_rules.h"

/* How often to start over when an export is replaced while its chunks are being fetched. */
#define ATTEMPTS_MAX 8

static int look_up(gdrclient *client, const char *name, const gdrclient_options *options,
                   Message *ret, Error *error) {
    AUTO_REQUEST request = {0};
    client_begin_broker_call(client, &request, "io.gdrd.broker.Import");
    writer_string(&request, "name", name);
    if (options->newer_than > 0)
        writer_uint(&request, "newer_than", options->newer_than);
    uint64_t wait_ms = options->timeout_ms < 0 ? WAIT_WITHOUT_END : (uint64_t)options->timeout_ms;
    if (wait_ms != WAIT_NOT) {
        writer_bool(&request, "wait", true);
        writer_optional_uint(&request, "timeout_ms", wait_ms <= WIRE_NUMBER_MAX, wait_ms);
    }
    return client_call(client, &request, NULL, wait_ms, ret, error);
}

static int choose_kind(const json_object *export, int device, const MemoryKind **ret,
                       Error *error) {
    const char *name = string_or(field_string(export, "name"), "");
    bool is_on_gpu = field_is(export, "kind", "cuda");
    if (!is_on_gpu && !field_is(export, "kind", "host"))
        return error_set(error, ERROR_WRONG_MEMORY_KIND, "Upgrade libgdrclient.",
                         "'%s' is a kind of memory that this library does not know", name);
    if (device != GDRCLIENT_ANYWHERE && is_on_gpu != (device != GDRCLIENT_HOST))
        return error_set(error, ERROR_WRONG_MEMORY_KIND,
                         "Import it with GDRCLIENT_ANYWHERE, and copy it if you need it elsewhere.",
                         "'%s' is %s memory, and cannot be mapped as %s memory", name,
                         is_on_gpu ? "GPU" : "host", is_on_gpu ? "host" : "GPU");
    *ret = is_on_gpu ? &gpu_memory : &host_memory;
    return 0;
}

static int describe(gdrclient_buffer *buffer, const json_object *export, Error *error) {
    buffer->total_size = field_uint_or(export, "total_size", 0);
    buffer->offset = field_uint_or(export, "offset", 0);
    buffer->size = field_uint_or(export, "size", 0);
    atomic_store(&buffer->generation, field_uint_or(export, "generation", 0));
    if (buffer->total_size == 0 || buffer->offset + buffer->size > buffer->total_size)
        return error_set_odd_reply(error, "a range within the chunks");
    if (buffer->kind == &host_memory)
        buffer->device = GDRCLIENT_HOST;
    else if (gpu_uuid_parse(field_string(export, "gpu"), &buffer->gpu.uuid) < 0)
        return error_set_odd_reply(error, "the GPU's UUID");
    return 0;
}

static int take_metadata(gdrclient_buffer *buffer, Message *reply, Error *error) {
    const json_object *metadata = field(reply_parameters(reply), "metadata");
    size_t size = field_uint_or(metadata, "size", 0);
    if (size == 0)
        return 0;
    const int *fd = message_find_fd(reply, metadata, "fd");
    void *mapping =
        fd ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, *fd, 0)
           : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return error_set_errno(error, errno, "map the export's metadata");
    buffer->metadata = mapping;
    buffer->metadata_size = size;
    if (!fd && hex_decode(string_or(field_string(metadata, "hex"), ""), size, mapping) < 0)
        return error_set_odd_reply(error, "the metadata");
    return 0;
}

static int map_chunks(gdrclient_buffer *buffer, Message *reply, size_t *count, Error *error) {
    json_object *chunks = field(reply_parameters(reply), "chunks");
    if (array_length(chunks) == 0)
        return error_set_odd_reply(error, "chunks");
    FOR_EACH_JSON (chunk, chunks) {
        const int *fd = message_find_fd(reply, chunk, "fd");
        uint64_t size = field_uint_or(chunk, "size", 0);
        if (!fd || size == 0 || size > buffer->total_size - buffer->mapped_size)
            return error_set_odd_reply(error, "a chunk's descriptor or size");
        int r = buffer->kind->map_chunk(buffer, *fd, size, error);
        if (r < 0)
            return r;
        (*count)++;
    }
    return 0;
}

/* One message's descriptors are closed before the next is asked for, so that an export of many
 * chunks fits any limit on open files. */
static int map_all_chunks(gdrclient *client, const char *name, gdrclient_buffer *buffer,
                          Message *reply, Error *error) {
    size_t count = 0;
    int r = map_chunks(buffer, reply, &count, error);
    while (r == 0 && buffer->mapped_size < buffer->total_size) {
        AUTO_REQUEST request = {0};
        client_begin_broker_call(client, &request, "io.gdrd.broker.GetChunks");
        writer_string(&request, "name", name);
        writer_uint(&request, "generation", atomic_load(&buffer->generation));
        writer_uint(&request, "first", count);
        message_release(reply);
        r = client_call(client, &request, NULL, WAIT_NOT, reply, error);
        if (r == 0)
            r = map_chunks(buffer, reply, &count, error);
    }
    return r;
}

static int try_import(gdrclient *client, const char *name, int device,
                      const gdrclient_options *options, gdrclient_buffer **ret, Error *error) {
    AUTO_MESSAGE reply = {0};
    int r = look_up(client, name, options, &reply, error);
    if (r < 0)
        return r;
    const json_object *export = field(reply_parameters(&reply), "export");
    const MemoryKind *kind = NULL;
    AUTO_BUFFER *buffer = NULL;
    r = choose_kind(export, device, &kind, error);
    if (r == 0)
        r = buffer_new(kind, GDRCLIENT_ROUTE_FD, device, &buffer, error);
    if (r == 0)
        r = describe(buffer, export, error);
    if (r == 0)
        r = take_metadata(buffer, &reply, error);
    if (r == 0)
        r = kind->reserve(buffer, error);
    if (r == 0)
        r = map_all_chunks(client, name, buffer, &reply, error);
    if (r == 0)
        r = kind->finish(buffer, error);
    if (r == 0)
        *ret = MOVE(buffer);
    return r;
}

static int import(gdrclient *client, const char *name, int device, const gdrclient_options *options,
                  gdrclient_buffer **ret, Error *error) {
    if (device < GDRCLIENT_ANYWHERE)
        return error_set_invalid(error, "device",
                                 "Give a CUDA ordinal, GDRCLIENT_HOST or GDRCLIENT_ANYWHERE.",
                                 "cannot import on device %d", device);
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    int attempts = 0;
    do
        r = try_import(client, name, device, options, ret, error);
    while (r == -ESTALE && ++attempts < ATTEMPTS_MAX);
    return r;
}

int gdrclient_import(gdrclient *client, const char *name, int device,
                     const gdrclient_options *options, gdrclient_buffer **ret,
                     gdrclient_error **ret_error) {
    Error error;
    int r = client && ret ? import(client, name, device, options_or_defaults(options), ret, &error)
                          : error_set_null_argument(&error);
    return error_deliver(r, &error, ret_error);
}

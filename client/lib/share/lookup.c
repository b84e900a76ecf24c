#include "client/lib/share/lookup.h"

#include <sys/mman.h>

#include "client/lib/watch/held_import.h"
#include "common/clock.h"
#include "common/hex.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

/* gdrd answers in less time than the driver takes to map, and waking a sleeping thread would be a
 * good part of that. So a process that works with a GPU busy-waits this long for the reply. */
#define IMPORT_SPIN_US 200

/* The timeout also bounds the requests for chunks, which gdrd answers from memory. It does not
 * bound a copy or a question about the node, which can wait for a driver. */
static int look_up(Lookup *lookup, const gdrclient_options *options, Error *error) {
    if (options->timeout_ms > 0)
        lookup->wait_ends_at = now_ms() + (uint64_t)options->timeout_ms;
    if (lookup->device != GDRCLIENT_HOST && cuda_is_started())
        lookup->operation->spin_us = IMPORT_SPIN_US;
    AUTO_REQUEST request = {0};
    operation_begin_request(lookup->operation, &request, METHOD_BROKER_IMPORT);
    writer_string(&request, FIELD_NAME, lookup->name);
    if (options->newer_than > 0)
        writer_uint(&request, FIELD_NEWER_THAN, options->newer_than);
    return operation_import_with_hold(lookup->operation, &request, options->timeout_ms,
                                      &lookup->hold, &lookup->reply, error);
}

static int choose_kind(const json_object *export, int device, const MemoryKind **ret,
                       Error *error) {
    const char *name = string_or(field_string(export, FIELD_NAME), "");
    bool is_on_gpu = field_is(export, FIELD_KIND, VALUE_MEMORY_KIND_CUDA);
    if (!is_on_gpu && !field_is(export, FIELD_KIND, VALUE_MEMORY_KIND_HOST))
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

static int choose_device(Lookup *lookup, Error *error) {
    const Cuda *cuda = NULL;
    const char *name = field_string(lookup->export, FIELD_GPU);
    if (gpu_uuid_parse(name, &lookup->gpu) < 0)
        return error_set_odd_reply(error, "the GPU's UUID");
    if (cuda_get(&cuda, error) < 0)
        return error_reword(error, error->code, error->remedy, "the export is on %s: %s", name,
                            error->message);
    int source = device_find(cuda, &lookup->gpu);
    lookup->source_is_visible = source >= 0;
    lookup->device = route_choose_device(lookup->device, source);
    if (lookup->device == source)
        return 0;
    CudaDevice device = 0;
    GpuUuid own = {0};
    int r = device_open(cuda, lookup->device, &device, error);
    if (r < 0)
        return r;
    r = device_get_uuid(cuda, device, &own, error);
    if (r < 0)
        return r;
    lookup->involves_other_mig = own.is_mig || lookup->gpu.is_mig;
    return 0;
}

int lookup_make(Lookup *lookup, Operation *operation, const char *name, int device,
                const gdrclient_options *options, Error *error) {
    *lookup = (Lookup){.operation = operation, .name = name, .device = device};
    if (device < GDRCLIENT_ANYWHERE)
        return error_set_invalid(error, "device",
                                 "Give a CUDA ordinal, GDRCLIENT_HOST or GDRCLIENT_ANYWHERE.",
                                 "cannot import on device %d", device);
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    r = look_up(lookup, options, error);
    if (r < 0)
        return r;
    lookup->export = field(reply_parameters(&lookup->reply), FIELD_EXPORT);
    lookup->is_read_only = options->is_read_only || field_is_true(lookup->export, FIELD_READ_ONLY);
    lookup->is_staging = options->is_staging;
    r = choose_kind(lookup->export, device, &lookup->kind, error);
    if (r < 0)
        return r;
    if (lookup->kind == &gpu_memory)
        return choose_device(lookup, error);
    lookup->device = GDRCLIENT_HOST;
    return 0;
}

void lookup_release(Lookup *lookup) {
    message_release(&lookup->reply);
    hold_release(&lookup->hold);
}

int lookup_describe(Lookup *lookup, gdrclient_buffer *buffer, Error *error) {
    Message *reply = &lookup->reply;
    buffer->mapped_generation = field_uint_or(lookup->export, FIELD_GENERATION, 0);
    atomic_store(&buffer->generation, buffer->mapped_generation);
    buffer->is_read_only = lookup->is_read_only;
    const char *layout = field_string(lookup->export, FIELD_LAYOUT);
    if (layout && !(buffer->layout = strdup(layout)))
        return error_set_no_memory(error);
    const json_object *metadata = field(reply_parameters(reply), FIELD_METADATA);
    size_t size = field_uint_or(metadata, FIELD_SIZE, 0);
    if (size == 0)
        return 0;
    const int *fd = message_find_fd(reply, metadata, FIELD_FD);
    /* Large metadata comes as a memfd. Small metadata is decoded into a mapping too, so that both
     * are freed in the same way. */
    void *mapping;
    if (fd)
        mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, *fd, 0);
    else
        mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return error_set_errno(error, errno, "map the export's metadata");
    buffer->metadata = mapping;
    buffer->metadata_size = size;
    if (!fd && hex_decode(string_or(field_string(metadata, FIELD_HEX), ""), size, mapping) < 0)
        return error_set_odd_reply(error, "the metadata");
    return 0;
}

/* Maps the chunks in one reply, and adds their number to `count`. */
static int map_chunks(gdrclient_buffer *buffer, Message *reply, size_t *count, Error *error) {
    json_object *chunks = field(reply_parameters(reply), FIELD_CHUNKS);
    if (array_length(chunks) == 0)
        return error_set_odd_reply(error, "chunks");
    FOR_EACH_JSON (chunk, chunks) {
        int *fd = message_find_fd(reply, chunk, FIELD_FD);
        AUTO_CLOSE int taken = fd ? fd_move(fd) : -1;
        SharedChunk shared = {.fd = taken, .size = field_uint_or(chunk, FIELD_SIZE, 0)};
        bool has_handle = taken >= 0;
        if (buffer->route == GDRCLIENT_ROUTE_FABRIC) {
            const char *digits = string_or(field_string(chunk, FIELD_FABRIC), "");
            has_handle = hex_decode(digits, FABRIC_HANDLE_BYTES, shared.fabric_handle) >= 0;
        }
        if (!has_handle || shared.size == 0 ||
            shared.size > buffer->total_size - buffer->mapped_size)
            return error_set_odd_reply(error, "a chunk's handle or size");
        int r = buffer->kind->map_chunk(buffer, &shared, error);
        if (r < 0)
            return r;
        (*count)++;
    }
    return 0;
}

/* One reply's fds are closed before the next is asked for, so that an export of
 * many chunks fits any limit on open files. */
static int map_all_chunks(Lookup *lookup, gdrclient_buffer *buffer, Error *error) {
    Deadline *deadline = &lookup->operation->deadline;
    size_t count = 0;
    int r = map_chunks(buffer, &lookup->reply, &count, error);
    if (r < 0)
        return r;
    while (buffer->mapped_size < buffer->total_size) {
        AUTO_REQUEST request = {0};
        AUTO_MESSAGE reply = {0};
        operation_begin_request(lookup->operation, &request, METHOD_BROKER_GET_CHUNKS);
        writer_string(&request, FIELD_NAME, lookup->name);
        writer_uint(&request, FIELD_GENERATION, atomic_load(&buffer->generation));
        writer_uint(&request, FIELD_FIRST, count);
        deadline->wait_ends_at = lookup->wait_ends_at;
        r = operation_call(lookup->operation, &request, &reply, error);
        deadline->wait_ends_at = 0;
        if (r < 0)
            return r;
        r = map_chunks(buffer, &reply, &count, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int map_into(Lookup *lookup, gdrclient_buffer *buffer, Error *error) {
    int r = buffer->kind->reserve(buffer, error);
    if (r < 0)
        return r;
    r = map_all_chunks(lookup, buffer, error);
    if (r < 0)
        return r;
    if (buffer->kind == &host_memory && field_is_true(lookup->export, FIELD_PERSISTENT)) {
        r = host_memory_check_holes(buffer, error);
        if (r < 0)
            return r;
    }
    return buffer->kind->finish(buffer, error);
}

int lookup_map(Lookup *lookup, gdrclient_route route, gdrclient_buffer **ret,
               DriverRefusal *refusal, Error *error) {
    AUTO_BUFFER *buffer = NULL;
    int r = buffer_new(lookup->kind, route, lookup->device, &buffer, error);
    if (r < 0)
        return r;
    buffer->is_staged = lookup->is_staging;
    buffer->gpu.uuid = lookup->gpu;
    buffer->total_size = field_uint_or(lookup->export, FIELD_TOTAL_SIZE, 0);
    buffer->offset = field_uint_or(lookup->export, FIELD_OFFSET, 0);
    buffer->size = field_uint_or(lookup->export, FIELD_SIZE, 0);
    if (buffer->total_size == 0 || buffer->offset + buffer->size > buffer->total_size)
        return error_set_odd_reply(error, "a range within the chunks");
    r = lookup_describe(lookup, buffer, error);
    if (r < 0)
        return r;
    r = map_into(lookup, buffer, error);
    if (r < 0) {
        *refusal = buffer->gpu.refusal;
        return r;
    }
    buffer->hold = hold_move(&lookup->hold);
    *ret = MOVE(buffer);
    return 0;
}

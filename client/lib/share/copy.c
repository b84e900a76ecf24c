/* Copies between an export and a buffer of the caller's. gdrd makes the copy if the export is GPU
 * memory. Any process can map host memory, so an export of that kind is imported and copied here.
 */
#include "client/lib/share/broker_copy.h"
#include "client/lib/share/import.h"
#include "proto/types/export_rules.h"

static int fail_as_superseded(const CopyRange *range, Error *error) {
    return error_set(error, ERROR_SUPERSEDED, "Look the name up again.",
                     "that generation of '%s' has been replaced or withdrawn", range->name);
}

/* This gives -EMEDIUMTYPE if the export is GPU memory. */
static int copy_locally(Operation *operation, gdrclient_buffer *buffer, const CopyRange *range,
                        Error *error) {
    AUTO_BUFFER *export = NULL;
    int r = import_by_name(operation, range->name, GDRCLIENT_HOST, options_or_defaults(NULL),
                           &export, error);
    if (r < 0 && error->code == ERROR_WRONG_MEMORY_KIND)
        return error_set(error, error->code, "Copy into a buffer on a GPU, and read that.",
                         "'%s' is GPU memory, which gdrd copies only to and from GPU memory",
                         range->name);
    if (r < 0 && error->code == ERROR_NO_SUCH_EXPORT && range->generation > 0)
        return fail_as_superseded(range, error);
    if (r < 0)
        return r;
    uint64_t generation = atomic_load(&export->generation);
    if (range->generation > 0 && generation != range->generation)
        return fail_as_superseded(range, error);
    if (range->is_write && export->is_read_only)
        return export_refuse_write(range->name, error);
    r = buffer_check_range(export, range->offset, range->size, "the export", error);
    if (r < 0)
        return r;
    r = buffer_copy(buffer, range->buffer_offset, export->base + export->offset + range->offset,
                    range->size, !range->is_write, error);
    if (r < 0)
        return r;
    atomic_store(&buffer->generation, generation);
    atomic_store(&buffer->copy_path, GDRCLIENT_COPY_LOCAL);
    return 0;
}

/* A collision costs only a round trip. */
static uint64_t hash_name(const char *name) {
    uint64_t hash = 1;
    for (; *name; name++)
        hash = hash * 257 + (unsigned char)*name;
    return hash;
}

static int copy(Operation *operation, gdrclient_buffer *buffer, const CopyRange *range,
                Error *error) {
    int r = export_name_check(range->name, error);
    if (r < 0)
        return r;
    r = buffer_check_range(buffer, range->buffer_offset, range->size, "the buffer", error);
    if (r < 0)
        return r;
    r = buffer_check_access(buffer, !range->is_write, error);
    if (r < 0)
        return r;
    if (buffer->kind == &host_memory)
        return copy_locally(operation, buffer, range, error);

    /* To ask for the export's kind would cost a round trip, so the likelier way is tried first.
     * That is gdrd's copy, unless the name was host memory the last time. An imported mapping
     * cannot be attached, so for one of those broker_copy() only gives that as the cause. */
    uint64_t name_hash = hash_name(range->name);
    if (buffer->is_own && atomic_load(&buffer->host_name_hash) != name_hash) {
        r = broker_copy(operation, buffer, range, error);
        if (r >= 0 || error->code != ERROR_WRONG_MEMORY_KIND)
            return r;
        atomic_store(&buffer->host_name_hash, name_hash);
        return copy_locally(operation, buffer, range, error);
    }
    r = copy_locally(operation, buffer, range, error);
    if (r >= 0 || error->code != ERROR_WRONG_MEMORY_KIND)
        return r;
    atomic_store(&buffer->host_name_hash, 0);
    return broker_copy(operation, buffer, range, error);
}

int gdrclient_copy_from(gdrclient *client, const char *name, size_t offset,
                        gdrclient_buffer *buffer, size_t buffer_offset, size_t size,
                        const gdrclient_options *options, gdrclient_error **ret_error) {
    if (!client || !buffer)
        return error_deliver_null_argument(ret_error);
    CopyRange range = {.name = name,
                       .generation = options_or_defaults(options)->generation,
                       .offset = offset,
                       .buffer_offset = buffer_offset,
                       .size = size};
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = copy(&operation, buffer, &range, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_copy_to(gdrclient *client, const char *name, size_t offset, gdrclient_buffer *buffer,
                      size_t buffer_offset, size_t size, const gdrclient_options *options,
                      gdrclient_error **ret_error) {
    if (!client || !buffer)
        return error_deliver_null_argument(ret_error);
    CopyRange range = {.name = name,
                       .generation = options_or_defaults(options)->generation,
                       .offset = offset,
                       .buffer_offset = buffer_offset,
                       .size = size,
                       .is_write = true};
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = copy(&operation, buffer, &range, &error);
    return error_deliver(r, &error, ret_error);
}

/* Changes the memory behind an imported buffer while its addresses stay: remapping, and sleeping.
 *
 * A remap first imports the export as a staged buffer, which holds the new memory but is not for
 * use. Everything that gdrd or the driver may refuse about the export is known by then, and the
 * caller's buffer has not been touched. If the layouts agree, the remap waits for the GPU and puts
 * the staged memory at the buffer's addresses. The two buffers then trade what belongs to a
 * generation, so releasing the staged one lets go of the old generation, or after a failure of the
 * new one. */
#include <inttypes.h>

#include "client/lib/memory/buffer.h"
#include "client/lib/share/import.h"

#define IMPORT_ANEW "Import it as a new buffer, and rebuild what points into the old one."

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) swapped_ = (a);                                                              \
        (a) = (b);                                                                                 \
        (b) = swapped_;                                                                            \
    } while (false)

/* Takes the buffer for one remap or sleep. The caller clears `is_changing` afterwards. */
static int begin_change(gdrclient_buffer *buffer, Error *error) {
    if (buffer->route == GDRCLIENT_ROUTE_COPY)
        return error_set_invalid(error, "buffer", "Refresh it with gdrclient_copy_from().",
                                 "the buffer is a copy of its export, and not a mapping of it");
    if (buffer->is_own)
        return error_set_invalid(error, "buffer", "Publish it, and use an import of that name.",
                                 "only an imported buffer can be remapped or put to sleep");
    if (buffer->kind == &gpu_memory && buffer->pid != getpid())
        return cuda_set_error(buffer->gpu.cuda, CUDA_NOT_INITIALIZED, "unmap GPU memory", error);
    if (atomic_exchange(&buffer->is_changing, true))
        return error_set_invalid(error, "buffer", "Make these calls one at a time.",
                                 "another thread is remapping the buffer or putting it to sleep");
    return 0;
}

static int wait_for_users(const gdrclient_buffer *buffer, const gdrclient_options *options,
                          Error *error) {
    if (buffer->is_asleep)
        return 0;
    void *stream = options->stream ? options->stream : atomic_load(&buffer->stream);
    return buffer_wait_for(buffer, stream ? stream : GDRCLIENT_ALL_STREAMS, error);
}

static bool have_same_metadata(const gdrclient_buffer *a, const gdrclient_buffer *b) {
    return a->metadata_size == b->metadata_size &&
           (a->metadata_size == 0 || memcmp(a->metadata, b->metadata, a->metadata_size) == 0);
}

/* Without labels, the metadata stands for the layout, since that is where an index would be. */
static int check_layout(const gdrclient_buffer *buffer, const gdrclient_buffer *staged,
                        const char *name, Error *error) {
    if (staged->size != buffer->size)
        return error_set(error, ERROR_WRONG_LAYOUT, IMPORT_ANEW,
                         "'%s' has %zu bytes, and the buffer has %zu", name, staged->size,
                         buffer->size);
    if (staged->offset != buffer->offset || staged->total_size != buffer->total_size)
        return error_set(error, ERROR_WRONG_LAYOUT, IMPORT_ANEW,
                         "'%s' is at offset %zu in chunks of %zu bytes, and the buffer at %zu in "
                         "%zu",
                         name, staged->offset, staged->total_size, buffer->offset,
                         buffer->total_size);
    if (!gpu_uuid_equal(&staged->gpu.uuid, &buffer->gpu.uuid))
        return error_set(error, ERROR_WRONG_LAYOUT, IMPORT_ANEW,
                         "'%s' is on %s, and the buffer's memory is on %s", name,
                         staged->gpu.uuid_text.text, buffer->gpu.uuid_text.text);
    if (!string_equal(string_or(staged->layout, ""), string_or(buffer->layout, "")))
        return error_set(error, ERROR_WRONG_LAYOUT, IMPORT_ANEW,
                         "the layout of '%s' is %.200s, and the buffer's is %.200s", name,
                         string_or(staged->layout, "unlabelled"),
                         string_or(buffer->layout, "unlabelled"));
    if (!buffer->layout && !have_same_metadata(staged, buffer))
        return error_set(error, ERROR_WRONG_LAYOUT,
                         "Import it as a new buffer. If the bytes are arranged alike, have the "
                         "publisher give every generation the same layout label.",
                         "'%s' has other metadata than the buffer, and no layout label", name);
    return 0;
}

static int stage(Operation *operation, const gdrclient_buffer *buffer, const char *name,
                 const gdrclient_options *options, gdrclient_buffer **ret, Error *error) {
    const gdrclient_options staging = {.timeout_ms = options->timeout_ms,
                                       .newer_than = options->newer_than,
                                       .only_route = buffer->route,
                                       .is_read_only = buffer->is_read_only,
                                       .is_staging = true};
    int r = import_by_name(operation, name, buffer->device, &staging, ret, error);
    if (r < 0 && error->code == ERROR_WRONG_MEMORY_KIND)
        return error_reword(error, ERROR_WRONG_LAYOUT, IMPORT_ANEW, "%s", error->message);
    return r;
}

static void trade_generations(gdrclient_buffer *buffer, gdrclient_buffer *staged) {
    SWAP(buffer->chunks, staged->chunks);
    SWAP(buffer->hold, staged->hold);
    SWAP(buffer->mapped_generation, staged->mapped_generation);
    atomic_store(&buffer->generation, buffer->mapped_generation);
    if (have_same_metadata(buffer, staged))
        return;
    SWAP(buffer->metadata, staged->metadata);
    SWAP(buffer->metadata_size, staged->metadata_size);
}

static void fall_asleep(gdrclient_buffer *buffer) {
    buffer_drop_chunks(buffer);
    hold_release(&buffer->hold);
    buffer->is_asleep = true;
}

static int replace_memory(gdrclient_buffer *buffer, gdrclient_buffer *staged, Error *error) {
    int r = buffer->kind->replace(buffer, staged, error);
    if (r < 0 && !buffer->is_asleep && buffer->mapped_size == 0) {
        fall_asleep(buffer);
        return error_reword(error, error->code, error->remedy,
                            "%s; the old memory could not be put back, so the buffer is asleep",
                            error->message);
    }
    if (r < 0)
        return r;
    buffer->is_asleep = false;
    trade_generations(buffer, staged);
    return 0;
}

static int remap(Operation *operation, gdrclient_buffer *buffer, const char *name,
                 const gdrclient_options *options, Error *error) {
    AUTO_BUFFER *staged = NULL;
    int r = stage(operation, buffer, name, options, &staged, error);
    if (r < 0)
        return r;
    assert(staged);
    if (options->generation > 0 && staged->mapped_generation != options->generation)
        return error_set(error, ERROR_SUPERSEDED, "Look at the new generation, and try again.",
                         "'%s' has the generation %" PRIu64 ", and not %" PRIu64, name,
                         staged->mapped_generation, options->generation);
    r = check_layout(buffer, staged, name, error);
    if (r < 0)
        return r;
    /* Tensors that were handed out as writable would fault at their next write. */
    if (staged->is_read_only && !buffer->is_read_only)
        return error_set(error, ERROR_READ_ONLY, "Import the buffer read-only from the start.",
                         "'%s' was published read-only, and the buffer is writable", name);
    if (!buffer->is_asleep && staged->mapped_generation == buffer->mapped_generation) {
        atomic_store(&buffer->generation, buffer->mapped_generation);
        return 0;
    }
    r = wait_for_users(buffer, options, error);
    if (r < 0)
        return r;
    return replace_memory(buffer, staged, error);
}

int gdrclient_remap(gdrclient *client, gdrclient_buffer *buffer, const char *name,
                    const gdrclient_options *options, gdrclient_error **ret_error) {
    if (!client || !buffer)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = begin_change(buffer, &error);
    if (r < 0)
        return error_deliver(r, &error, ret_error);
    AUTO_OPERATION operation = operation_begin(client, options);
    r = remap(&operation, buffer, name, options_or_defaults(options), &error);
    atomic_store(&buffer->is_changing, false);
    return error_deliver(r, &error, ret_error);
}

static int put_to_sleep(gdrclient_buffer *buffer, const gdrclient_options *options, Error *error) {
    int r = wait_for_users(buffer, options, error);
    if (r < 0)
        return r;
    r = buffer->kind->unmap(buffer, error);
    if (r < 0)
        return r;
    fall_asleep(buffer);
    return 0;
}

int gdrclient_buffer_sleep(gdrclient_buffer *buffer, const gdrclient_options *options,
                           gdrclient_error **ret_error) {
    if (!buffer)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = begin_change(buffer, &error);
    if (r < 0)
        return error_deliver(r, &error, ret_error);
    r = put_to_sleep(buffer, options_or_defaults(options), &error);
    atomic_store(&buffer->is_changing, false);
    return error_deliver(r, &error, ret_error);
}

#include "client/lib/share/publish.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "client/lib/share/chunk_sender.h"
#include "common/io.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

/* gdrd has a checker process confirm GPU memory before it publishes it. A checker ends when it is
 * idle, and a new one must load and start CUDA. This hint lets that happen while the caller fills
 * the buffer. On an H200 on which the publisher already had a context, allocating and publishing
 * took 16 ms when they had to wait for a new checker, and 2 ms otherwise. */
static void announce_publish(gdrclient *client, const gdrclient_buffer *buffer) {
    AUTO_WRITER request = {0};
    writer_begin_call(&request, METHOD_BROKER_PREPARE, true);
    writer_string(&request, FIELD_GPU, buffer->gpu.uuid_text.text);
    client_notify(client, &request);
}

/* A buffer that is meant to be persistent gets its pages now. If they do not fit, the caller hears
 * of it here, and is not killed while it fills them. */
static int allocate_on_host(gdrclient *client, size_t size, const gdrclient_options *options,
                            gdrclient_buffer **ret, Error *error) {
    AUTO_BUFFER *buffer = NULL;
    int r = buffer_allocate(&host_memory, GDRCLIENT_HOST, size, options->fabric, &buffer, error);
    if (r < 0)
        return r;
    if (options->is_persistent) {
        AUTO_OPERATION operation = operation_begin(client, options);
        r = host_memory_commit(buffer, &operation.deadline, error);
        if (r < 0)
            return r;
    }
    *ret = MOVE(buffer);
    return 0;
}

static int allocate(gdrclient *client, int device, size_t size, const gdrclient_options *options,
                    gdrclient_buffer **ret, Error *error) {
    if (device < GDRCLIENT_HOST)
        return error_set_invalid(error, "device", "Give a CUDA ordinal or GDRCLIENT_HOST.",
                                 "cannot allocate on device %d", device);
    if (device == GDRCLIENT_HOST)
        return allocate_on_host(client, size, options, ret, error);
    int r = buffer_allocate(&gpu_memory, device, size, options->fabric, ret, error);
    if (r < 0)
        return r;
    announce_publish(client, *ret);
    return 0;
}

int gdrclient_alloc(gdrclient *client, int device, size_t size, const gdrclient_options *options,
                    gdrclient_buffer **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = allocate(client, device, size, options_or_defaults(options), ret, &error);
    return error_deliver(r, &error, ret_error);
}

static int seal_in_memfd(const Text *content, int *ret) {
    AUTO_CLOSE int fd = memfd_create("gdrd-metadata", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return negative_errno();
    int r = fd_write_all(fd, content->data, content->length);
    if (r < 0)
        return r;
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return negative_errno();
    *ret = fd_move(&fd);
    return 0;
}

/* Metadata that is too large for the request goes into a memfd. That is given in `ret_fd`, and must
 * be sent as the request's fd 0. */
static int write_metadata(Writer *request, const Text *metadata, int *ret_fd, Error *error) {
    if (metadata->failed)
        return error_set_invalid(error, "metadata", "Check the result of the option's setter.",
                                 "the metadata could not be stored in the options");
    if (metadata->length == 0)
        return 0;
    writer_begin_object(request, FIELD_METADATA);
    bool is_inline = metadata->length <= INLINE_METADATA_BYTES_MAX;
    if (is_inline) {
        writer_hex(request, FIELD_HEX, metadata->data, metadata->length);
    } else {
        writer_uint(request, FIELD_FD, 0);
        writer_uint(request, FIELD_SIZE, metadata->length);
    }
    writer_end_object(request);
    if (is_inline)
        return 0;
    int r = seal_in_memfd(metadata, ret_fd);
    if (r < 0)
        return error_set_errno(error, r, "put the metadata in shared memory");
    return 0;
}

static void write_description(Writer *request, const gdrclient_buffer *buffer,
                              const gdrclient_options *options) {
    writer_string(request, FIELD_KIND,
                  buffer->kind == &gpu_memory ? VALUE_MEMORY_KIND_CUDA : VALUE_MEMORY_KIND_HOST);
    writer_string(request, FIELD_GPU, gdrclient_buffer_gpu(buffer));
    writer_uint(request, FIELD_OFFSET, buffer->offset);
    writer_uint(request, FIELD_SIZE, buffer->size);
    writer_bool(request, FIELD_PERSISTENT, options->is_persistent);
    writer_bool(request, FIELD_EXCLUSIVE, options->is_exclusive);
    if (options->idle_limit_ms > 0)
        writer_uint(request, FIELD_IDLE_LIMIT_MS, u64_min(options->idle_limit_ms, WIRE_NUMBER_MAX));
    if (options->is_read_only)
        writer_bool(request, FIELD_READ_ONLY, true);
    if (options->layout.length > 0)
        writer_string(request, FIELD_LAYOUT, text_string(&options->layout));
}

static int publish_once(Operation *operation, gdrclient_buffer *buffer, const char *name,
                        const gdrclient_options *options, uint64_t request_id, Error *error) {
    AUTO_REQUEST request = {0};
    AUTO_CLOSE int metadata_fd = -1;
    operation_begin_request(operation, &request, METHOD_BROKER_PUBLISH);
    writer_string(&request, FIELD_NAME, name);
    write_description(&request, buffer, options);
    writer_uint(&request, FIELD_REQUEST_ID, request_id);
    int r = write_metadata(&request, &options->metadata, &metadata_fd, error);
    if (r < 0)
        return r;

    AUTO_MESSAGE reply = {0};
    r = chunks_send_with(operation, &request, buffer, metadata_fd, &reply, error);
    if (r < 0)
        return r;
    const json_object *export = field(reply_parameters(&reply), FIELD_EXPORT);
    atomic_store(&buffer->generation, field_uint_or(export, FIELD_GENERATION, 0));
    return 0;
}

/* By this id gdrd recognises a request that is sent again because its reply was lost. */
static int make_request_id(uint64_t *ret, Error *error) {
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) < 0)
        return error_set_errno(error, errno, "get random bytes");
    *ret = random % WIRE_NUMBER_MAX + 1;
    return 0;
}

int publish_by_name(Operation *operation, gdrclient_buffer *buffer, const char *name,
                    const gdrclient_options *options, Error *error) {
    uint64_t request_id = 0;
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    if (options->layout.failed)
        return error_set_no_memory(error);
    r = export_layout_check(options->layout.length > 0 ? text_string(&options->layout) : NULL,
                            error);
    if (r < 0)
        return r;
    r = make_request_id(&request_id, error);
    if (r < 0)
        return r;
    r = buffer_wait_for(buffer, options->stream, error);
    if (r < 0)
        return r;
    if (options->is_persistent && buffer->kind == &host_memory && buffer->is_own) {
        r = host_memory_commit(buffer, &operation->deadline, error);
        if (r < 0)
            return r;
    }
    unsigned tries = 0;
    do
        r = publish_once(operation, buffer, name, options, request_id, error);
    while (operation_should_retry(operation, &r, &tries, error));
    return error_add_doubt(r, "the name may still have been published", error);
}

int gdrclient_publish(gdrclient *client, gdrclient_buffer *buffer, const char *name,
                      const gdrclient_options *options, gdrclient_error **ret_error) {
    if (!client || !buffer)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = publish_by_name(&operation, buffer, name, options_or_defaults(options), &error);
    return error_deliver(r, &error, ret_error);
}

int withdraw_by_name(Operation *operation, const char *name, uint64_t generation, Error *error) {
    uint64_t request_id = 0;
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    r = make_request_id(&request_id, error);
    if (r < 0)
        return r;
    AUTO_REQUEST request = {0};
    AUTO_MESSAGE reply = {0};
    operation_begin_request(operation, &request, METHOD_BROKER_WITHDRAW);
    writer_string(&request, FIELD_NAME, name);
    writer_optional_uint(&request, FIELD_GENERATION, generation > 0, generation);
    writer_uint(&request, FIELD_REQUEST_ID, request_id);
    r = operation_call(operation, &request, &reply, error);
    return error_add_doubt(r, "the name may still have been withdrawn", error);
}

int gdrclient_withdraw(gdrclient *client, const char *name, const gdrclient_options *options,
                       gdrclient_error **ret_error) {
    if (!client)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = withdraw_by_name(&operation, name, options_or_defaults(options)->generation, &error);
    return error_deliver(r, &error, ret_error);
}

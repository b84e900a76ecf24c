#include "client/lib/options.h"

#include "client/core/key.h"
#include "client/lib/memory/ordering.h"
#include "proto/types/wire_limits.h"

const gdrclient_options *options_or_defaults(const gdrclient_options *options) {
    static const gdrclient_options defaults;
    return options ? options : &defaults;
}

int options_load_key(const gdrclient_options *options, Text *key, Error *error) {
    if (options->key_source == KEY_NONE)
        return 0;
    if (options->key_source == KEY_FROM_ENVIRONMENT)
        return key_load_from_environment(key, error);
    return key_load_from_bytes(text_string(&options->key), options->key.length, "the options", key,
                               error);
}

int gdrclient_options_new(gdrclient_options **ret) {
    if (!ret)
        return -EINVAL;
    gdrclient_options *options = calloc(1, sizeof *options);
    if (!options)
        return -ENOMEM;
    *ret = options;
    return 0;
}

void gdrclient_options_free(gdrclient_options *options) {
    if (!options)
        return;
    free(options->socket_path);
    key_erase(&options->key);
    text_release(&options->metadata);
    text_release(&options->layout);
    free(options);
}

int gdrclient_options_set_socket(gdrclient_options *options, const char *path) {
    if (!options)
        return -EINVAL;
    char *copy = path ? strdup(path) : NULL;
    if (path && !copy)
        return -ENOMEM;
    free(options->socket_path);
    options->socket_path = copy;
    return 0;
}

/* On failure the text stays marked as failed, so that a caller who ignores the result gets an error
 * later rather than the wrong space or no metadata. */
static int copy_bytes(Text *text, const void *bytes, size_t size) {
    text->failed = !bytes && size > 0;
    if (text->failed)
        return -EINVAL;
    text_append_bytes(text, bytes, size);
    return text->failed ? -ENOMEM : 0;
}

int gdrclient_options_set_key(gdrclient_options *options, const void *key, size_t size) {
    if (!options)
        return -EINVAL;
    options->key_source = key || size > 0 ? KEY_GIVEN : KEY_NONE;
    key_erase(&options->key);
    return copy_bytes(&options->key, key, size);
}

int gdrclient_options_set_metadata(gdrclient_options *options, const void *metadata, size_t size) {
    if (!options)
        return -EINVAL;
    text_release(&options->metadata);
    return copy_bytes(&options->metadata, metadata, size);
}

int gdrclient_options_set_layout(gdrclient_options *options, const char *layout) {
    if (!options)
        return -EINVAL;
    text_release(&options->layout);
    return copy_bytes(&options->layout, layout, layout ? strlen(layout) : 0);
}

int gdrclient_options_set_stream(gdrclient_options *options, void *stream) {
    if (!options)
        return -EINVAL;
    options->stream = stream_from_caller(stream);
    return 0;
}

int gdrclient_options_set_cancel_check(gdrclient_options *options, gdrclient_cancel_check check,
                                       void *context) {
    if (!options)
        return -EINVAL;
    options->cancel_check = check;
    options->cancel_context = context;
    return 0;
}

/* This defines gdrclient_options_set_<name>(), which stores `value` in `member` if `is_valid`. */
#define DEFINE_SETTER(name, Type, member, is_valid)                                                \
    int gdrclient_options_set_##name(gdrclient_options *options, Type value) {                     \
        if (!options || !(is_valid))                                                               \
            return -EINVAL;                                                                        \
        options->member = value;                                                                   \
        return 0;                                                                                  \
    }

DEFINE_SETTER(persistent, bool, is_persistent, true)
DEFINE_SETTER(exclusive, bool, is_exclusive, true)
DEFINE_SETTER(idle_limit, uint64_t, idle_limit_ms, true)
DEFINE_SETTER(timeout, int64_t, timeout_ms, value >= GDRCLIENT_WAIT_FOREVER)
DEFINE_SETTER(deadline, uint64_t, deadline_ms, true)
DEFINE_SETTER(newer_than, uint64_t, newer_than, value <= WIRE_NUMBER_MAX)
DEFINE_SETTER(generation, uint64_t, generation, value <= WIRE_NUMBER_MAX)
DEFINE_SETTER(method, gdrclient_method, method, (unsigned)value <= GDRCLIENT_METHOD_DATA_DIRECT)
DEFINE_SETTER(fabric, gdrclient_fabric, fabric, (unsigned)value <= GDRCLIENT_FABRIC_REQUIRE)
DEFINE_SETTER(expose_whole_chunks, bool, exposes_whole_chunks, true)
DEFINE_SETTER(read_only, bool, is_read_only, true)
DEFINE_SETTER(allow_copy, bool, allows_copy, true)
DEFINE_SETTER(route, gdrclient_route, only_route, (unsigned)value <= GDRCLIENT_ROUTE_COPY)

/* The options of every call, in one object. gdrclient.h says what each means. A zeroed object holds
 * the defaults. */
#pragma once

#include "client/lib/include/gdrclient.h"
#include "common/error.h"
#include "common/text.h"

struct gdrclient_options {
    char *socket_path;
    enum {
        KEY_FROM_ENVIRONMENT,
        KEY_GIVEN,
        KEY_NONE,
    } key_source;
    Text key;
    bool is_persistent;
    uint64_t idle_limit_ms;
    bool is_exclusive;
    Text metadata;
    int64_t timeout_ms;
    uint64_t deadline_ms; /* 0 for the client's */
    gdrclient_cancel_check cancel_check;
    void *cancel_context;
    uint64_t newer_than;
    uint64_t generation;
    gdrclient_method method;
    gdrclient_fabric fabric;
    bool exposes_whole_chunks;
    bool allows_copy;
    bool is_read_only;
    bool is_staging;            /* for the import within a remap; it has no setter */
    gdrclient_route only_route; /* GDRCLIENT_ROUTE_LOCAL for any */
    Text layout;
    void *stream; /* as memory/ordering.h has it */
};

const gdrclient_options *options_or_defaults(const gdrclient_options *options);
/* Gives the key that the options choose, or leaves `key` empty for the default space. */
int options_load_key(const gdrclient_options *options, Text *key, Error *error);

/* The waits for one name that map nothing. */
#include "client/lib/waiting.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

static int begin_request(const Operation *operation, Writer *request, const char *method,
                         const char *name, Error *error) {
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    operation_begin_request(operation, request, method);
    writer_string(request, FIELD_NAME, name);
    return 0;
}

static int await_export(Operation *operation, const char *name, const gdrclient_options *options,
                        gdrclient_exports **ret, Error *error) {
    AUTO_REQUEST request = {0};
    AUTO_MESSAGE reply = {0};
    int r = begin_request(operation, &request, METHOD_BROKER_AWAIT_EXPORT, name, error);
    if (r < 0)
        return r;
    writer_uint(&request, FIELD_NEWER_THAN, options->newer_than);
    r = operation_call_waiting(operation, &request, options->timeout_ms, &reply, error);
    if (r < 0)
        return r;
    json_object *export = field(reply_parameters(&reply), FIELD_EXPORT);
    if (!export)
        return error_set_odd_reply(error, "the export");
    AUTO_JSON *list = json_object_new_array();
    if (!list || json_object_array_add(list, export) < 0)
        return error_set_no_memory(error);
    json_object_get(export);
    *ret = (gdrclient_exports *)MOVE(list);
    return 0;
}

int gdrclient_wait(gdrclient *client, const char *name, const gdrclient_options *options,
                   gdrclient_exports **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = await_export(&operation, name, options_or_defaults(options), ret, &error);
    return error_deliver(r, &error, ret_error);
}

static int await_no_readers(Operation *operation, const char *name, uint64_t generation,
                            const gdrclient_options *options, Error *error) {
    AUTO_REQUEST request = {0};
    AUTO_MESSAGE reply = {0};
    int r = begin_request(operation, &request, METHOD_BROKER_AWAIT_NO_READERS, name, error);
    if (r < 0)
        return r;
    writer_uint(&request, FIELD_GENERATION, generation);
    return operation_call_waiting(operation, &request, options->timeout_ms, &reply, error);
}

int gdrclient_wait_for_no_readers(gdrclient *client, const char *name, uint64_t generation,
                                  const gdrclient_options *options, gdrclient_error **ret_error) {
    if (!client)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = await_no_readers(&operation, name, generation, options_or_defaults(options), &error);
    return error_deliver(r, &error, ret_error);
}

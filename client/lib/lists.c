/* The lists that the library hands out: exports, GPUs, NICs and findings.
 *
 * The GPUs come from CUDA. Each of the other lists is an array in one of gdrd's replies. Its public
 * type is never defined: the pointer is a reference to the parsed array, and the accessors read
 * from that. A NULL list, an index past the end and an absent field all read as NULL, 0 or false.
 */
#include "client/core/devices.h"
#include "client/core/environment.h"
#include "client/core/view.h"
#include "client/lib/client.h"
#include "proto/io.gdrd.broker.h"
#include "proto/io.gdrd.node.h"

/* Makes the call, and gives a new reference to the array `key` of its reply. */
static int list_fetch(Operation *operation, Writer *request, JsonKey key, json_object **ret,
                      Error *error) {
    AUTO_MESSAGE reply = {0};
    int r = operation_call(operation, request, &reply, error);
    if (r < 0)
        return r;
    json_object *list = field(reply_parameters(&reply), key);
    if (!json_object_is_type(list, json_type_array))
        return error_set_odd_reply(error, key.name);
    *ret = json_object_get(list);
    return 0;
}

static json_object *list_item(const void *list, size_t index) {
    return index < array_length(list) ? json_object_array_get_idx(list, index) : NULL;
}

static int list_exports(Operation *operation, gdrclient_exports **ret, Error *error) {
    AUTO_REQUEST request = {0};
    operation_begin_request(operation, &request, METHOD_BROKER_LIST);
    json_object *list = NULL;
    int r = list_fetch(operation, &request, FIELD_EXPORTS, &list, error);
    if (r < 0)
        return r;
    *ret = (gdrclient_exports *)list;
    return 0;
}

int gdrclient_list_with(gdrclient *client, const gdrclient_options *options,
                        gdrclient_exports **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = list_exports(&operation, ret, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_list(gdrclient *client, gdrclient_exports **ret, gdrclient_error **ret_error) {
    return gdrclient_list_with(client, NULL, ret, ret_error);
}

void gdrclient_exports_free(gdrclient_exports *exports) {
    json_object_put((json_object *)exports);
}

size_t gdrclient_exports_count(const gdrclient_exports *exports) {
    return array_length((const json_object *)exports);
}

const char *gdrclient_exports_name(const gdrclient_exports *exports, size_t index) {
    return field_string(list_item(exports, index), FIELD_NAME);
}

uint64_t gdrclient_exports_size(const gdrclient_exports *exports, size_t index) {
    return field_uint_or(list_item(exports, index), FIELD_SIZE, 0);
}

const char *gdrclient_exports_gpu(const gdrclient_exports *exports, size_t index) {
    return field_string(list_item(exports, index), FIELD_GPU);
}

uint64_t gdrclient_exports_generation(const gdrclient_exports *exports, size_t index) {
    return field_uint_or(list_item(exports, index), FIELD_GENERATION, 0);
}

bool gdrclient_exports_is_persistent(const gdrclient_exports *exports, size_t index) {
    return field_is_true(list_item(exports, index), FIELD_PERSISTENT);
}

bool gdrclient_exports_is_read_only(const gdrclient_exports *exports, size_t index) {
    return field_is_true(list_item(exports, index), FIELD_READ_ONLY);
}

const char *gdrclient_exports_layout(const gdrclient_exports *exports, size_t index) {
    return field_string(list_item(exports, index), FIELD_LAYOUT);
}

/* A gdrd of version 0.1.0 sends no count. */
int64_t gdrclient_exports_readers(const gdrclient_exports *exports, size_t index) {
    const json_object *export = list_item(exports, index);
    uint64_t count = 0;
    if (export && (!field_uint(export, FIELD_READERS, &count) ||
                   field_is_true(export, FIELD_UNKNOWN_READERS)))
        return GDRCLIENT_READERS_UNKNOWN;
    return (int64_t)count;
}

uint64_t gdrclient_exports_expires_at(const gdrclient_exports *exports, size_t index) {
    return field_uint_or(list_item(exports, index), FIELD_EXPIRES_AT, 0);
}

struct gdrclient_gpus {
    size_t count;
    DeviceNames items[];
};

static int list_gpus(gdrclient_gpus **ret, Error *error) {
    const Cuda *cuda = NULL;
    int count = 0;
    /* CUDA refuses to start without a GPU, but for this call that is just an empty list. */
    int r = cuda_get(&cuda, error);
    if (r < 0 && error->code != ERROR_NO_SUCH_GPU)
        return r;
    if (r >= 0) {
        CudaResult result = cuda->cuDeviceGetCount(&count);
        if (result != CUDA_OK)
            return cuda_set_error(cuda, result, "count the GPUs", error);
    }

    AUTO_FREE gdrclient_gpus *gpus = calloc(1, sizeof *gpus + (size_t)count * sizeof(DeviceNames));
    if (!gpus)
        return error_set_no_memory(error);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        r = device_get_names(cuda, ordinal, &gpus->items[gpus->count++], error);
        if (r < 0)
            return r;
    }
    *ret = MOVE(gpus);
    return 0;
}

int gdrclient_list_gpus(gdrclient_gpus **ret, gdrclient_error **ret_error) {
    if (!ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = list_gpus(ret, &error);
    return error_deliver(r, &error, ret_error);
}

void gdrclient_gpus_free(gdrclient_gpus *gpus) {
    free(gpus);
}

size_t gdrclient_gpus_count(const gdrclient_gpus *gpus) {
    return gpus ? gpus->count : 0;
}

const char *gdrclient_gpus_uuid(const gdrclient_gpus *gpus, size_t index) {
    return index < gdrclient_gpus_count(gpus) ? gpus->items[index].uuid.text : NULL;
}

const char *gdrclient_gpus_pci(const gdrclient_gpus *gpus, size_t index) {
    return index < gdrclient_gpus_count(gpus) ? gpus->items[index].pci.text : NULL;
}

static int list_nics(Operation *operation, int ordinal, gdrclient_nics **ret, Error *error) {
    const Cuda *cuda = NULL;
    DeviceNames names;
    int r = cuda_get(&cuda, error);
    if (r < 0)
        return r;
    r = device_get_names(cuda, ordinal, &names, error);
    if (r < 0)
        return r;

    AUTO_WRITER request = {0};
    json_object *list = NULL;
    writer_begin_call(&request, METHOD_NODE_GET_NICS, false);
    writer_string(&request, FIELD_GPU, names.uuid.text);
    writer_string(&request, FIELD_PCI, names.pci.text);
    r = list_fetch(operation, &request, FIELD_NICS, &list, error);
    if (r < 0)
        return r;
    *ret = (gdrclient_nics *)list;
    return 0;
}

int gdrclient_list_nics_with(gdrclient *client, int device, const gdrclient_options *options,
                             gdrclient_nics **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = list_nics(&operation, device, ret, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_list_nics(gdrclient *client, int device, gdrclient_nics **ret,
                        gdrclient_error **ret_error) {
    return gdrclient_list_nics_with(client, device, NULL, ret, ret_error);
}

void gdrclient_nics_free(gdrclient_nics *nics) {
    json_object_put((json_object *)nics);
}

size_t gdrclient_nics_count(const gdrclient_nics *nics) {
    return array_length((const json_object *)nics);
}

const char *gdrclient_nics_name(const gdrclient_nics *nics, size_t index) {
    return field_string(list_item(nics, index), FIELD_NAME);
}

unsigned gdrclient_nics_port(const gdrclient_nics *nics, size_t index) {
    return (unsigned)field_uint_or(list_item(nics, index), FIELD_PORT, 0);
}

const char *gdrclient_nics_path(const gdrclient_nics *nics, size_t index) {
    return field_string(list_item(nics, index), FIELD_PATH);
}

const char *gdrclient_nics_verdict(const gdrclient_nics *nics, size_t index) {
    return field_string(list_item(nics, index), FIELD_GDR);
}

bool gdrclient_nics_has_method(const gdrclient_nics *nics, size_t index, const char *method) {
    FOR_EACH_JSON (known, field(list_item(nics, index), FIELD_METHODS))
        if (string_equal(value_string(known), method))
            return true;
    return false;
}

static int list_findings(Operation *operation, gdrclient_findings **ret, Error *error) {
    AUTO_WRITER request = {0};
    writer_begin_call(&request, METHOD_NODE_CHECK, false);
    writer_begin_object(&request, FIELD_VIEW);
    view_write_fields(&request, VIEW_ASKS_ALL);
    writer_end_object(&request);
    environment_write(&request, NULL);

    json_object *list = NULL;
    int r = list_fetch(operation, &request, FIELD_FINDINGS, &list, error);
    if (r < 0)
        return r;
    *ret = (gdrclient_findings *)list;
    return 0;
}

int gdrclient_check_with(gdrclient *client, const gdrclient_options *options,
                         gdrclient_findings **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = list_findings(&operation, ret, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_check(gdrclient *client, gdrclient_findings **ret, gdrclient_error **ret_error) {
    return gdrclient_check_with(client, NULL, ret, ret_error);
}

void gdrclient_findings_free(gdrclient_findings *findings) {
    json_object_put((json_object *)findings);
}

size_t gdrclient_findings_count(const gdrclient_findings *findings) {
    return array_length((const json_object *)findings);
}

const char *gdrclient_findings_code(const gdrclient_findings *findings, size_t index) {
    return field_string(list_item(findings, index), FIELD_CODE);
}

const char *gdrclient_findings_severity(const gdrclient_findings *findings, size_t index) {
    return field_string(list_item(findings, index), FIELD_SEVERITY);
}

const char *gdrclient_findings_summary(const gdrclient_findings *findings, size_t index) {
    return field_string(list_item(findings, index), FIELD_SUMMARY);
}

const char *gdrclient_findings_remedy(const gdrclient_findings *findings, size_t index) {
    return field_string(list_item(findings, index), FIELD_REMEDY);
}

static const char *string_at(const gdrclient_findings *findings, size_t index, JsonKey key,
                             size_t number) {
    return value_string(list_item(field(list_item(findings, index), key), number));
}

const char *gdrclient_findings_subject(const gdrclient_findings *findings, size_t index,
                                       size_t number) {
    return string_at(findings, index, FIELD_SUBJECTS, number);
}

const char *gdrclient_findings_evidence(const gdrclient_findings *findings, size_t index,
                                        size_t number) {
    return string_at(findings, index, FIELD_EVIDENCE, number);
}

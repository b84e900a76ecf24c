/* ListExports and Withdraw of io.gdrd.admin, which reach the exports of every space. */
#include "daemon/api/deferral.h"
#include "daemon/api/export_json.h"
#include "daemon/api/ipc.h"
#include "daemon/api/session.h"

/* Listings show this much of a hash or an id, so an operator may type as little. */
#define SHOWN_DIGITS 12

/* Whether `wanted` names this space or workload. The id of a key or a container may be cut short.
 */
static bool matches_name(const char *name, const char *wanted) {
    const char *id = string_or(string_after(wanted, "key:"), string_after(wanted, "container:"));
    if (!id || strcspn(id, "@") < SHOWN_DIGITS)
        return string_equal(name, wanted);
    size_t length = strcspn(wanted, "@");
    return strncmp(name, wanted, length) == 0 &&
           string_equal(string_or(strchr(name, '@'), ""), wanted + length);
}

static bool matches_gpu(const Export *export, const char *wanted, const ScanResult *scan) {
    if (!export->is_on_gpu)
        return string_equal(wanted, VALUE_MEMORY_KIND_HOST);
    GpuUuidText uuid = gpu_uuid_format(&export->memory.gpu);
    if (strlen(wanted) >= SHOWN_DIGITS && strncasecmp(uuid.text, wanted, strlen(wanted)) == 0)
        return true;
    /* A whole GPU stands for its MIG instances too, but one instance does not stand for another. */
    if (!scan || string_after(wanted, "MIG-"))
        return false;
    const Gpu *whole = node_find_gpu(&scan->facts, wanted, wanted);
    return whole && whole == node_find_gpu(&scan->facts, uuid.text, NULL);
}

static bool is_selected(const Call *call, const Export *export) {
    const char *name = field_string(call->parameters, FIELD_NAME);
    const char *space = field_string(call->parameters, FIELD_SPACE);
    const char *gpu = field_string(call->parameters, FIELD_GPU);
    const char *publisher = field_string(call->parameters, FIELD_PUBLISHER);
    const char *workload = export->publisher.actor.workload;
    return (!name || string_equal(export->name, name)) &&
           (!space || matches_name(export->space, space)) &&
           (!publisher || (workload && matches_name(workload, publisher))) &&
           (!gpu || matches_gpu(export, gpu, call_scan(call)));
}

/* Writes the selected exports into the reply, and with `withdraws` also withdraws them. */
static int list_selected(Call *call, bool withdraws, Error *error) {
    AUTO_FREE Export **exports = NULL;
    size_t count = 0;
    int r = registry_list_all(call_registry(call), &exports, &count, error);
    if (r < 0)
        return r;
    writer_begin_array(&call->reply, FIELD_EXPORTS);
    FOR_EACH (export, exports, count) {
        if (!is_selected(call, *export))
            continue;
        export_write_with_owner(*export, &call->reply);
        if (!withdraws)
            continue;
        r = notifier_reserve(call_registry(call)->store->notifier, error);
        if (r < 0)
            return r;
        call_audit(call, "withdraw", *export);
        registry_withdraw(*export);
    }
    writer_end_array(&call->reply);
    return 0;
}

static bool is_selected_exporter(const IpcExporter *exporter, const void *parameters) {
    const char *name = field_string(parameters, FIELD_NAME);
    const char *space = field_string(parameters, FIELD_SPACE);
    const char *publisher = field_string(parameters, FIELD_PUBLISHER);
    const char *workload = exporter->actor.workload;
    return (!name || string_equal(exporter->name, name)) &&
           (!space || matches_name(exporter->space, space)) &&
           (!publisher || (workload && matches_name(workload, publisher))) &&
           !field(parameters, FIELD_GPU);
}

int admin_list_exports(Call *call, Error *error) {
    reply_with_ipc_exporters(call, true, is_selected_exporter, call->parameters);
    return list_selected(call, false, error);
}

int admin_withdraw(Call *call, Error *error) {
    const json_object *parameters = call->parameters;
    bool is_narrowed = field(parameters, FIELD_SPACE) || field(parameters, FIELD_GPU) ||
                       field(parameters, FIELD_PUBLISHER);
    if (!is_narrowed && !field_is_true(parameters, FIELD_ALL))
        return error_set_invalid(error, "all", "Name a space, a publisher or a GPU, or set 'all'.",
                                 "the call does not say what to withdraw");
    int r = list_selected(call, true, error);
    if (r < 0)
        return r;
    if (!is_narrowed && !field(parameters, FIELD_NAME))
        store_drop_set_aside(call_registry(call)->store);
    return call_reply_once_stored(call, error);
}

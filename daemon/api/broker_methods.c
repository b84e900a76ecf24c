/* List and Withdraw of io.gdrd.broker, which concern the names in the caller's space. */
#include "daemon/api/deferral.h"
#include "daemon/api/export_json.h"
#include "daemon/api/ipc.h"
#include "daemon/api/session.h"

static bool is_in_space(const IpcExporter *exporter, const void *space) {
    return string_equal(exporter->space, space);
}

int broker_list(Call *call, Error *error) {
    Space space;
    int r = call_get_space(call, &space, error);
    if (r < 0)
        return r;
    space_write_name(&call->reply, space.name);
    reply_with_listing(call, space.name, "");
    reply_with_ipc_exporters(call, false, is_in_space, space.name);
    return 0;
}

int broker_withdraw(Call *call, Error *error) {
    Space space;
    const char *name = NULL;
    int r = call_get_space_and_name(call, &space, &name, error);
    if (r < 0)
        return r;
    Registry *registry = call_registry(call);
    Ledger *ledger = registry->store->ledger;
    Request request = {.id = field_uint_or(call->parameters, FIELD_REQUEST_ID, 0),
                       .space = space.name,
                       .name = name};
    Export *export = registry_find(registry, space.name, name);

    /* A repeated request succeeds, and spares any export that has been published since. The
     * exception is an export that came back, because gdrd crashed before the store had dropped it.
     */
    uint64_t withdrawn = ledger_find_receipt(ledger, &request);
    if (withdrawn > 0 && (!export || export->generation != withdrawn))
        return call_reply_once_stored(call, error);

    r = call_check_export(call, &space, name, export, error);
    if (r < 0)
        return r;
    assert(export);
    r = notifier_reserve(registry->store->notifier, error);
    if (r < 0)
        return r;
    ledger_add_receipt(ledger, &request, export->generation);
    call_audit(call, "withdraw", export);
    registry_withdraw(export);
    return call_reply_once_stored(call, error);
}

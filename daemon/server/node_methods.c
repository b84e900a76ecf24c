/* io.gdrd.node */
#include "daemon/facts/snapshot_json.h"
#include "daemon/server/dispatch.h"
#include "daemon/server/node_json.h"
#include "daemon/server/scan_call.h"
#include "proto/interface_texts.h"

static int get_topology(Call *call, Error *error) {
    const NodeView *view = call->server->scanner.view;
    if (!view)
        return call_after_scan(call, false, get_topology, error);
    topology_write_json(&view->facts, &view->assignment, &call->reply);
    return 0;
}

static int diagnose(Call *call, Error *error) {
    const NodeView *view = call->server->scanner.view;
    if (!view)
        return call_after_scan(call, false, diagnose, error);
    diagnosis_write_json(&view->diagnosis, &call->reply);
    return 0;
}

static const Gpu *find_gpu(const NodeFacts *node, const GpuUuid *uuid, const char *pci) {
    FOR_EACH (gpu, node->gpus, node->gpu_count) {
        if (gpu->has_uuid && gpu_uuid_equal(&gpu->uuid, uuid))
            return gpu;
        FOR_EACH (instance, gpu->mig_instances, gpu->mig_instance_count)
            if (gpu_uuid_equal(instance, uuid))
                return gpu;
    }
    /* The driver may have kept the UUID from gdrd, or the MIG instance is newer than the scan. */
    PciAddress address;
    if (pci_address_parse(pci, &address) < 0)
        return NULL;
    FOR_EACH (gpu, node->gpus, node->gpu_count)
        if ((!gpu->has_uuid || uuid->is_mig) &&
            pci_address_compare(gpu->pci->address, address) == 0)
            return gpu;
    return NULL;
}

static int get_nics(Call *call, Error *error) {
    const NodeView *view = call->server->scanner.view;
    if (!view)
        return call_after_scan(call, false, get_nics, error);
    GpuUuid uuid;
    int r = call_get_gpu(call, "gpu", &uuid, error);
    if (r < 0)
        return r;
    const Gpu *gpu = find_gpu(&view->facts, &uuid, field_string(call->parameters, "pci"));
    if (!gpu)
        return error_set(error, ERROR_NO_SUCH_GPU,
                         "Compare with 'gdrctl topo'; after adding a GPU, run 'gdrctl rescan'.",
                         "gdrd knows no GPU %s", gpu_uuid_format(&uuid).text);
    assigned_nics_write_json(&view->diagnosis, gpu, &call->reply);
    return 0;
}

static void write_entry(void *writer, const Entry *entry) {
    entry_write_json(entry, writer);
}

static int get_snapshot(Call *call, Error *error) {
    const NodeView *view = call->server->scanner.view;
    if (!view)
        return call_after_scan(call, false, get_snapshot, error);
    writer_begin_array(&call->reply, "entries");
    entry_visit_leaves(view->snapshot.root, write_entry, &call->reply);
    writer_end_array(&call->reply);
    return 0;
}

static const VarlinkMethod methods[] = {
    {"GetTopology", get_topology, {{0}}},
    {"Diagnose", diagnose, {{0}}},
    {"GetNics", get_nics, {{"gpu", PARAMETER_STRING, true}, {"pci", PARAMETER_STRING, false}}},
    {"GetSnapshot", get_snapshot, {{0}}},
};

const Interface node_interface = {"io.gdrd.node", io_gdrd_node, methods, ARRAY_LENGTH(methods),
                                  false};

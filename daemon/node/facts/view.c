#include "daemon/node/facts/view.h"

#include <linux/capability.h>
#include <stdio.h>

#include "common/number.h"
#include "daemon/node/facts/snapshot_json.h"
#include "daemon/node/facts/values.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/library_variables.h"
#include "proto/types/snapshot_format.h"
#include "proto/types/wire_limits.h"

#define VISIBLE_DEVICES_VARIABLE "CUDA_VISIBLE_DEVICES"

void versions_read(Versions *versions, const json_object *json) {
    for (Software software = 0; software < SOFTWARE_COUNT; software++) {
        const char *version = field_string(json, map_key(software_name(software)));
        if (version_is_valid(version))
            versions->of[software] = version;
    }
}

const char *environment_file_of(const json_object *environment, const char *name) {
    char key[64];
    snprintf(key, sizeof key, "%s" VARIABLE_FILE_SUFFIX, name);
    return field_string(environment, map_key(key));
}

/* `ordinals` points into `node`. The GPUs are copied into `seen` in the order of their addresses,
 * and once each, though several MIG instances can give one GPU several ordinals. */
static void view_set_gpus(View *view, const NodeFacts *node, const Gpu *const *ordinals,
                          size_t count) {
    NodeFacts *seen = &view->seen;
    seen->gpus = ARENA_NEW(&seen->arena, Gpu, node->gpu_count);
    seen->gpu_count = 0;
    view->gpus_are_known = true;
    view->ordinals = ARENA_NEW(&seen->arena, const Gpu *, count);
    view->ordinal_count = count;
    FOR_EACH (gpu, node->gpus, node->gpu_count) {
        bool is_seen = false;
        for (size_t i = 0; i < count; i++)
            if (ordinals[i] == gpu) {
                view->ordinals[i] = &seen->gpus[seen->gpu_count];
                is_seen = true;
            }
        if (is_seen)
            seen->gpus[seen->gpu_count++] = *gpu;
    }
}

/* Lists the device, and makes it part of `seen` unless it is known not to open. */
static void view_add_nic(View *view, ListedNic listed, const Nic *nic) {
    NodeFacts *seen = &view->seen;
    *ARENA_APPEND(&seen->arena, view->listed, view->listed_count) = listed;
    if (!listed.open_result || string_equal(listed.open_result, "ok"))
        *ARENA_APPEND(&seen->arena, seen->nics, seen->nic_count) = *nic;
}

static void read_gpus(View *view, const NodeFacts *node, json_object *gpus) {
    if (!gpus)
        return;
    const Gpu **ordinals = NULL;
    size_t count = 0;
    FOR_EACH_JSON (gpu, gpus)
        if (count < VIEW_GPUS_MAX)
            *ARENA_APPEND(&view->seen.arena, ordinals, count) =
                node_find_gpu(node, field_string(gpu, FIELD_UUID), field_string(gpu, FIELD_PCI));
    view_set_gpus(view, node, ordinals, count);
}

static GidTable read_gids(Arena *arena, const json_object *port) {
    GidTable table = {.is_whole = field_is_true(port, FIELD_GIDS_ARE_WHOLE)};
    FOR_EACH_JSON (entry, field(port, FIELD_GIDS)) {
        Gid gid = {.index = (uint16_t)field_uint_or(entry, FIELD_INDEX, 0),
                   .is_roce_v2 = field_is_true(entry, FIELD_V2)};
        if (table.count < VIEW_GIDS_MAX && gid_parse(field_string(entry, FIELD_GID), &gid) == 0)
            *ARENA_APPEND(arena, table.entries, table.count) = gid;
    }
    return table;
}

/* The process reports a port's state, link layer and GIDs. The rest stays as the host has it. */
static void read_ports(Arena *arena, Nic *nic, json_object *ports) {
    Nic host = *nic;
    if (array_length(ports) == 0)
        return;
    nic->ports = NULL;
    nic->port_count = 0;
    FOR_EACH_JSON (json, ports) {
        Port port = {.number = (uint16_t)field_uint_or(json, FIELD_NUMBER, 0)};
        FOR_EACH (known, host.ports, host.port_count)
            if (known->number == port.number)
                port = *known;
        port.state = port_state_parse(field_string(json, FIELD_STATE));
        port.layer = link_layer_parse(field_string(json, FIELD_LINK_LAYER), nic_is_efa(nic));
        port.gids = read_gids(arena, json);
        if (nic->port_count < VIEW_PORTS_MAX)
            *ARENA_APPEND(arena, nic->ports, nic->port_count) = port;
    }
}

/* Returns the host's facts about the caller's device. In RDMA's exclusive mode the host does not
 * see a pod's device, and may have another of the same name. Then only the PCI function is known.
 */
static Nic match_nic(const NodeFacts *node, const char *name, const char *pci) {
    PciAddress address;
    const PciDevice *device =
        pci_address_parse(pci, &address) == 0 ? node_find_pci(node, address) : NULL;
    const Nic *known = node_find_nic(node, name);
    if (known && (!device || known->pci == device))
        return *known;
    return (Nic){.name = name, .pci = device};
}

static void read_nic(View *view, const NodeFacts *node, const json_object *json) {
    ListedNic listed = {.name = field_string(json, FIELD_NAME),
                        .node = field_string(json, FIELD_NODE),
                        .open_result = field_string(json, FIELD_OPEN),
                        .has_provider = field_truth(json, FIELD_HAS_PROVIDER)};
    if (!listed.name || view->listed_count >= VIEW_NICS_MAX)
        return;
    Nic nic = match_nic(node, listed.name, field_string(json, FIELD_PCI));
    listed.driver = nic.pci ? nic.pci->driver : NULL;
    nic.open_result = listed.open_result;
    nic.dmabuf_probe = string_or(field_string(json, FIELD_DMABUF_PROBE), nic.dmabuf_probe);
    read_ports(&view->seen.arena, &nic, field(json, FIELD_PORTS));
    view_add_nic(view, listed, &nic);
}

static LibraryFacts read_problem(const json_object *json) {
    return (LibraryFacts){.problem = field_string(json, FIELD_MESSAGE),
                          .remedy = field_string(json, FIELD_REMEDY)};
}

static OptionalNumber read_count(const json_object *json, JsonKey key) {
    OptionalNumber count = {0};
    count.is_known = field_uint(json, key, &count.value);
    return count;
}

static void read_from_json(View *view, const NodeFacts *node, const json_object *json) {
    view->hostname = field_string(json, FIELD_HOSTNAME);
    read_gpus(view, node, field(json, FIELD_GPUS));
    view->cuda = read_problem(field(json, FIELD_CUDA_PROBLEM));
    view->verbs = read_problem(field(json, FIELD_VERBS_PROBLEM));
    FOR_EACH_JSON (nic, field(json, FIELD_NICS))
        read_nic(view, node, nic);
    view->memlock = read_count(json, FIELD_MEMLOCK);
    if (field_is_true(json, FIELD_LOCKS_FREELY))
        view->memlock = (OptionalNumber){true, UINT64_MAX};
    view->shm_size = read_count(json, FIELD_SHM_SIZE);
    view->has_rdma_cm = field_truth(json, FIELD_RDMA_CM);
    view->has_imex_channel = field_truth(json, FIELD_IMEX_CHANNEL);
    view->has_own_pids = field_truth(json, FIELD_OWN_PIDS);
    view->has_preload = field_truth(json, FIELD_HAS_PRELOAD);
    versions_read(&view->versions, field(json, FIELD_VERSIONS));
}

/* Finds the GPU that one item of CUDA_VISIBLE_DEVICES names. An item is an ordinal, the start of a
 * GPU's UUID, or the UUID of a MIG instance. */
static const Gpu *find_named(const Gpu *const *openable, size_t count, const char *name) {
    uint64_t ordinal;
    if (number_parse(name, 10, &ordinal) == 0)
        return ordinal < count ? openable[ordinal] : NULL;
    FOR_EACH (gpu, openable, count) {
        if (name[0] && (*gpu)->has_uuid && string_after(gpu_uuid_format(&(*gpu)->uuid).text, name))
            return *gpu;
        FOR_EACH (instance, (*gpu)->mig_instances, (*gpu)->mig_instance_count)
            if (string_equal(gpu_uuid_format(instance).text, name))
                return *gpu;
    }
    return NULL;
}

/* Works out which GPUs CUDA would show, from the device nodes and CUDA_VISIBLE_DEVICES. */
static void infer_gpus(View *view, const NodeFacts *node) {
    Arena *arena = &view->seen.arena;
    const Gpu **openable = NULL;
    size_t count = 0;
    FOR_EACH (gpu, node->gpus, node->gpu_count)
        if (gpu->has_device_node != TRUTH_NO && !pci_is_passed_through(gpu->pci))
            *ARENA_APPEND(arena, openable, count) = gpu;

    char *names =
        arena_string(arena, field_string(view->environment, map_key(VISIBLE_DEVICES_VARIABLE)));
    if (!names) {
        view_set_gpus(view, node, openable, count);
        return;
    }
    const Gpu **named = NULL;
    size_t named_count = 0;
    while (names && named_count < count) {
        const Gpu *gpu = find_named(openable, count, strsep(&names, ","));
        /* CUDA stops at the first item that it cannot use. */
        if (!gpu)
            break;
        *ARENA_APPEND(arena, named, named_count) = gpu;
    }
    view_set_gpus(view, node, named, named_count);
}

static OptionalNumber read_memlock(Arena *arena, const Entry *root) {
    uint64_t capabilities = 0;
    number_parse(value_of_key(arena, value_content(root, "proc/self/status"), "CapEff"), 16,
                 &capabilities);
    const char *line =
        strstr(string_or(value_content(root, "proc/self/limits"), ""), "Max locked memory");
    const char *soft_limit = value_column(arena, line, 3);
    if (capabilities >> CAP_IPC_LOCK & 1 || string_equal(soft_limit, "unlimited"))
        return (OptionalNumber){true, UINT64_MAX};
    OptionalNumber limit = {0};
    limit.is_known = number_parse(soft_limit, 10, &limit.value) == 0;
    return limit;
}

/* Makes the view of a process that has the snapshot's files for its own. */
static void read_from_files(View *view, const NodeFacts *node, const Entry *root) {
    infer_gpus(view, node);
    FOR_EACH (nic, node->nics, node->nic_count) {
        ListedNic listed = {.name = nic->name,
                            .node = nic->verbs_node,
                            .open_result =
                                nic->has_verbs_node == TRUTH_NO ? "ENOENT" : nic->open_result};
        view_add_nic(view, listed, nic);
    }
    view->memlock = read_memlock(&view->seen.arena, root);
    if (entry_find(root, "dev/infiniband"))
        view->has_rdma_cm = value_exists(root, "dev/infiniband/rdma_cm");
    view->has_imex_channel = node->driver.has_imex_channel;
}

void view_read(View *view, const NodeFacts *node, const Snapshot *snapshot, const json_object *json,
               const json_object *environment) {
    *view = (View){.seen = *node, .environment = environment};
    /* The node keeps its arenas, and the view starts its own. */
    view->seen.config_arena = (Arena){0};
    view->seen.arena = (Arena){0};
    view->seen.nics = NULL;
    view->seen.nic_count = 0;
    view->seen.is_a_view = true;

    if (!json) {
        view->saved = snapshot_parse_file(snapshot, &view->seen.arena, SNAPSHOT_VIEW_FILE,
                                          &view->saved_problem);
        json = view->saved;
    }
    if (json)
        read_from_json(view, node, json);
    else
        read_from_files(view, node, snapshot->root);
}

void view_release(View *view) {
    node_facts_release(&view->seen);
    json_release(&view->saved);
}

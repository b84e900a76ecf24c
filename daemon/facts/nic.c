/* RDMA devices and their ports. */
#include "daemon/facts/readers.h"
#include "daemon/facts/values.h"

/* What follows the number in a line such as "4: ACTIVE". */
static const char *read_numbered_name(Arena *arena, const Entry *folder, const char *file) {
    const char *line = value_line(arena, folder, file);
    const char *separator = line ? strstr(line, ": ") : NULL;
    return separator ? separator + 2 : NULL;
}

static PortState read_state(Arena *arena, const Entry *folder) {
    static const struct {
        const char *name;
        PortState state;
    } states[] = {{"DOWN", PORT_DOWN},
                  {"INIT", PORT_INIT},
                  {"ARMED", PORT_ARMED},
                  {"ACTIVE", PORT_ACTIVE},
                  {"ACTIVE_DEFER", PORT_ACTIVE}};
    const char *name = read_numbered_name(arena, folder, "state");
    FOR_EACH_ELEMENT (known, states)
        if (string_equal(known->name, name))
            return known->state;
    return PORT_UNKNOWN;
}

static LinkLayer read_link_layer(Arena *arena, const Nic *nic, const Entry *folder) {
    if (nic_is_efa(nic))
        return LAYER_EFA;
    const char *name = value_line(arena, folder, "link_layer");
    if (string_equal(name, "InfiniBand"))
        return LAYER_INFINIBAND;
    if (string_equal(name, "Ethernet"))
        return LAYER_ETHERNET;
    return string_equal(name, "Unknown") ? LAYER_OTHER : LAYER_UNKNOWN;
}

static void read_port(Arena *arena, Nic *nic, const Entry *folder) {
    uint64_t number;
    if (number_parse(folder->name, 10, &number) < 0 || number > UINT16_MAX)
        return;
    Port port = {.number = (unsigned)number,
                 .state = read_state(arena, folder),
                 .physical_state = read_numbered_name(arena, folder, "phys_state"),
                 .layer = read_link_layer(arena, nic, folder),
                 .rate_mbps = value_thousandths(folder, "rate")};
    *ARENA_APPEND(arena, nic->ports, nic->port_count) = port;
}

static Truth read_efa_p2p(const Entry *root, const Entry *device) {
    const char *provider = value_content(device, "p2p");
    if (provider)
        return truth_from_bool(string_after(provider, "NVIDIA") != NULL);
    if (value_exists(device, "p2p") != TRUTH_NO)
        return TRUTH_UNKNOWN;
    /* The kernel's own efa driver has neither the file nor peer memory. Amazon's had peer memory
     * before it had the file, and only it declares a version. */
    bool is_in_tree = value_exists(root, "sys/module/efa/version") == TRUTH_NO &&
                      value_exists(root, "sys/module/efa_nv_peermem") == TRUTH_NO;
    return is_in_tree ? TRUTH_NO : TRUTH_UNKNOWN;
}

static void read_nic(NodeFacts *node, Nic *nic, const Entry *root, const Entry *folder) {
    Arena *arena = &node->arena;
    const Entry *device = entry_find(folder, "device");
    nic->pci = node_add_pci_above(node, device ? device : folder);
    nic->is_subfunction = nic->pci && device && strstr(device->name, ".sf.");
    nic->is_software = value_exists(folder, "parent") == TRUTH_YES ||
                       entry_find(folder, "../..") == entry_find(root, "sys/devices/virtual");
    nic->is_software &= value_exists(folder, ".") == TRUTH_YES;
    nic->firmware = value_line(arena, folder, "fw_ver");
    if (nic_is_efa(nic))
        nic->efa_p2p = read_efa_p2p(root, nic->pci->folder);

    const Entry *ports = entry_find(folder, "ports");
    for (size_t i = 0; i < entry_child_count(ports); i++)
        read_port(arena, nic, ports->children[i]);
}

void nic_facts_read(NodeFacts *node, const Entry *root, const json_object *probes) {
    const Entry *list = entry_find(root, "sys/class/infiniband");
    node->host.rdma_is_listed = value_exists(root, "sys/class/infiniband");
    for (size_t i = 0; i < entry_child_count(list); i++) {
        Nic *nic = ARENA_APPEND(&node->arena, node->nics, node->nic_count);
        nic->name = list->children[i]->name;
        read_nic(node, nic, root, entry_find(list, nic->name));

        const json_object *probe = field(field(probes, "nics"), nic->name);
        nic->open_result = probe_string(node, probe, "open");
        nic->dmabuf_probe = probe_string(node, probe, "dmabuf_probe");
    }
}

bool nic_is_efa(const Nic *nic) {
    return nic->pci && pci_is_efa(nic->pci);
}

Truth nic_is_active(const Nic *nic) {
    Truth active = nic->port_count > 0 ? TRUTH_NO : TRUTH_UNKNOWN;
    FOR_EACH (port, nic->ports, nic->port_count)
        active = truth_or(active, port->state == PORT_UNKNOWN
                                      ? TRUTH_UNKNOWN
                                      : truth_from_bool(port->state == PORT_ACTIVE));
    return active;
}

LinkLayer nic_link_layer(const Nic *nic) {
    return nic->port_count > 0 ? nic->ports[0].layer : LAYER_UNKNOWN;
}

const char *port_state_name(PortState state) {
    static const char *const names[] = {"unknown", "down", "init", "armed", "active"};
    return names[state];
}

const char *link_layer_name(LinkLayer layer) {
    static const char *const names[] = {"unknown", "infiniband", "ethernet", "efa", "other"};
    return names[layer];
}

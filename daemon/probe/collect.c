#include "daemon/probe/collect.h"

#include "daemon/facts/node.h"
#include "daemon/facts/pci_config.h"
#include "daemon/facts/topology_paths.h"
#include "daemon/facts/values.h"

#define PATHS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CAPABILITY_BYTES 8

static size_t read_at(int fd, uint8_t *config, size_t offset, size_t size) {
    ssize_t n = pread(fd, config + offset, size_min(size, PCI_CONFIG_SIZE - offset), (off_t)offset);
    return n > 0 ? (size_t)n : 0;
}

/* Reads the header and the heads of the extended capabilities, and leaves the rest zero: reading
 * every register is slow, upsets some devices, and would put serial numbers in the snapshot. The
 * result is as long as the readable part, since a short file is how a lack of privilege shows. */
static size_t read_config_space(int fd, uint8_t *config) {
    size_t size = read_at(fd, config, 0, PCI_CONFIG_HEADER_SIZE);
    if (size < PCI_CONFIG_HEADER_SIZE || read_at(fd, config, PCI_CONFIG_BASIC_SIZE - 1, 1) == 0)
        return size;

    size_t at = PCI_CONFIG_BASIC_SIZE;
    for (size_t visited = 0; at != 0 && visited < PCI_EXTENDED_CAPABILITIES_MAX; visited++) {
        size_t got = read_at(fd, config, at, 4);
        if (got < 4)
            return at + got;
        int id = config[at] | config[at + 1] << 8;
        if (id == PCI_CAPABILITY_ACS || id == PCI_CAPABILITY_ATS) {
            got = read_at(fd, config, at, CAPABILITY_BYTES);
            if (got < CAPABILITY_BYTES)
                return at + got;
        }
        at = pci_config_next_capability(config + at);
    }
    return PCI_CONFIG_SIZE;
}

static void collect_config_space(FileReader *reader, Entry *device) {
    Entry *entry = file_reader_find(reader, device, "config");
    AUTO_CLOSE int fd = file_reader_open_entry(reader, entry);
    if (fd < 0)
        return;
    uint8_t config[PCI_CONFIG_SIZE] = {0};
    size_t size = read_config_space(fd, config);
    snapshot_set_data(&reader->snapshot, entry, ENTRY_FILE, config, size);
}

/* Collects the PCI function at or above `entry`, and every bridge above that. */
static void collect_pci_branch(FileReader *reader, Entry *entry) {
    for (; entry; entry = entry->parent) {
        PciAddress address;
        if (pci_address_parse(entry->name, &address) < 0)
            continue;
        file_reader_read_all(reader, entry,
                             PATHS("vendor", "device", "class", "subsystem_vendor",
                                   "subsystem_device", "numa_node", "max_link_speed",
                                   "max_link_width"));
        file_reader_note_link(reader, entry, "driver");
        file_reader_note_link(reader, entry, "physfn");
        collect_config_space(reader, entry);
    }
}

static void collect_pci(FileReader *reader, Entry *root) {
    Entry *list = file_reader_list(reader, root, "sys/bus/pci/devices", "*");
    for (size_t i = 0; i < entry_child_count(list); i++) {
        Entry *device = file_reader_find(reader, list, list->children[i]->name);
        file_reader_read_all(reader, device, PATHS("vendor", "class"));
        file_reader_note_link(reader, device, "driver");
        uint64_t class = 0;
        value_number(device, "class", &class);
        bool is_network_or_display = class >> 16 == 0x02 || class >> 16 == 0x03;
        if (is_network_or_display)
            collect_pci_branch(reader, device);
    }
}

static void collect_rdma_device(FileReader *reader, Entry *nic) {
    file_reader_read_all(reader, nic, PATHS("fw_ver", "parent", "device/p2p"));
    Entry *device = file_reader_find(reader, nic, "device");
    collect_pci_branch(reader, device ? device : nic);

    Entry *ports = file_reader_list(reader, nic, "ports", "[0-9]*");
    for (size_t i = 0; i < entry_child_count(ports); i++)
        file_reader_read_all(reader, ports->children[i],
                             PATHS("state", "phys_state", "link_layer", "rate"));
}

static void collect_modules(FileReader *reader, Entry *root) {
    Entry *modules = file_reader_find(reader, root, "sys/module");
    file_reader_read_all(reader, modules,
                         PATHS("nvidia/version", "nvidia_peermem/version", "nv_peer_mem/version",
                               "efa/version", "efa_nv_peermem/version"));
    file_reader_list(reader, root, "sys/kernel/mm/memory_peers", "*");
}

void collect_host_files(FileReader *reader) {
    Entry *root = reader->snapshot.root;
    file_reader_read_all(reader, root,
                         PATHS("proc/sys/kernel/hostname", "proc/sys/kernel/osrelease",
                               "proc/driver/nvidia/version", "sys/class/dmi/id/sys_vendor",
                               "sys/class/dmi/id/product_name", TOPOLOGY_FILE_CONFIGURED,
                               TOPOLOGY_FILE_DEFAULT));
    file_reader_read_paragraph(reader, root, "proc/cpuinfo");
    collect_modules(reader, root);

    Entry *numa_nodes = file_reader_list(reader, root, "sys/devices/system/node", "node[0-9]*");
    for (size_t i = 0; i < entry_child_count(numa_nodes); i++)
        file_reader_read(reader, numa_nodes->children[i], "cpulist");

    collect_pci(reader, root);
    Entry *nics = file_reader_list(reader, root, "sys/class/infiniband", "*");
    for (size_t i = 0; i < entry_child_count(nics); i++)
        collect_rdma_device(reader, file_reader_find(reader, nics, nics->children[i]->name));
}

void collect_gpu_driver_files(FileReader *reader) {
    Entry *gpus = file_reader_list(reader, reader->snapshot.root, "proc/driver/nvidia/gpus", "*");
    for (size_t i = 0; i < entry_child_count(gpus); i++)
        file_reader_read(reader, gpus->children[i], "information");
}

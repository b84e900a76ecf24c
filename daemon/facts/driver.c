/* NVIDIA's kernel modules. */
#include "daemon/facts/readers.h"
#include "daemon/facts/values.h"

static Truth module_is_loaded(const Entry *root, const char *name) {
    const Entry *modules = entry_find(root, "sys/module");
    /* Some sandboxes have no such folder, whatever the kernel has loaded. */
    return modules ? value_exists(modules, name) : TRUTH_UNKNOWN;
}

/* The first word made only of digits and dots. Its leading zeros matter, as in 570.00. */
static const char *find_version(Arena *arena, const char *line) {
    while (line && *line) {
        size_t length = strcspn(line, " \t");
        if (length > 0 && strspn(line, "0123456789.") == length && memchr(line, '.', length))
            return arena_copy(arena, line, length);
        line += size_max(length, 1);
    }
    return NULL;
}

static Truth is_open_flavour(const char *line) {
    if (line && strstr(line, "Open Kernel Module"))
        return TRUTH_YES;
    return line && strstr(line, "Kernel Module") ? TRUTH_NO : TRUTH_UNKNOWN;
}

static Truth peermem_is_loaded(const Entry *root) {
    static const char *const clients[] = {"sys/kernel/mm/memory_peers/nv_mem",
                                          "sys/kernel/mm/memory_peers/nv_mem_nc",
                                          "sys/kernel/mm/memory_peers/nvidia-peermem"};
    Truth loaded =
        truth_or(module_is_loaded(root, "nvidia_peermem"), module_is_loaded(root, "nv_peer_mem"));
    FOR_EACH_ELEMENT (client, clients)
        loaded = truth_or(loaded, value_exists(root, *client));
    return loaded;
}

void driver_facts_read(NodeFacts *node, const Entry *root, const json_object *probes) {
    Arena *arena = &node->arena;
    DriverFacts *driver = &node->driver;
    const char *line = value_line(arena, root, "proc/driver/nvidia/version");
    const json_object *probed = field(probes, "driver");

    driver->version = find_version(arena, line);
    if (!driver->version)
        driver->version = value_line(arena, root, "sys/module/nvidia/version");
    if (!driver->version)
        driver->version = probe_string(node, probed, "version");
    driver->is_loaded = line || driver->version ? TRUTH_YES : module_is_loaded(root, "nvidia");
    driver->is_open = is_open_flavour(line);
    driver->cuda_version = (unsigned)field_uint_or(probed, "cuda", 0);
    driver->peermem_is_loaded = peermem_is_loaded(root);
}

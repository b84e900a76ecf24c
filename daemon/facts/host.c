/* The machine itself: its name, its kernel, and whether it is a guest. */
#include "daemon/facts/readers.h"
#include "daemon/facts/values.h"

/* Arm has no CPU flag for a hypervisor, and an x86 hypervisor can hide it. */
static Truth firmware_says_virtual(Arena *arena, const Entry *root) {
    static const char *const guest_marks[] = {
        "QEMU",      "KVM",     "VMware",          "VirtualBox",       "Xen",
        "OpenStack", "Nutanix", "Virtual Machine", "Cloud Hypervisor",
    };
    const char *vendor = value_line(arena, root, "sys/class/dmi/id/sys_vendor");
    const char *product = value_line(arena, root, "sys/class/dmi/id/product_name");
    if (!vendor || !product)
        return TRUTH_UNKNOWN;
    FOR_EACH_ELEMENT (mark, guest_marks)
        if (strstr(vendor, *mark) || strstr(product, *mark))
            return TRUTH_YES;
    if (string_equal(vendor, "Amazon EC2"))
        return truth_from_bool(!strstr(product, ".metal"));
    /* Google's guests and bare-metal instances carry the same name. */
    return string_equal(vendor, "Google") ? TRUTH_UNKNOWN : TRUTH_NO;
}

static Truth is_virtual(Arena *arena, const Entry *root) {
    const char *flags = value_of_key(arena, value_content(root, "proc/cpuinfo"), "flags");
    if (contains_word(flags, "hypervisor"))
        return TRUTH_YES;
    Truth by_firmware = firmware_says_virtual(arena, root);
    return by_firmware == TRUTH_UNKNOWN && flags ? TRUTH_NO : by_firmware;
}

/* Nodes without CPUs, which Grace has for each GPU's memory, have no PCIe root either. */
static size_t count_numa_nodes(Arena *arena, const Entry *root) {
    const Entry *nodes = entry_find(root, "sys/devices/system/node");
    size_t count = 0;
    for (size_t i = 0; i < entry_child_count(nodes); i++)
        count += value_line(arena, nodes->children[i], "cpulist") != NULL;
    return count;
}

void host_facts_read(NodeFacts *node, const Entry *root) {
    Arena *arena = &node->arena;
    node->host.hostname = value_line(arena, root, "proc/sys/kernel/hostname");
    node->host.kernel = value_line(arena, root, "proc/sys/kernel/osrelease");
    node->host.is_virtual = is_virtual(arena, root);
    node->host.numa_node_count = count_numa_nodes(arena, root);
}

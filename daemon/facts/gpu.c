/* GPUs: those on the PCI bus, and those that only the driver tells of, as in a sandbox. */
#include "daemon/facts/readers.h"
#include "daemon/facts/values.h"

#define NVML_VIRTUALIZATION_VGPU_GUEST 2

static Gpu *add_gpu(NodeFacts *node, PciAddress address) {
    FOR_EACH (gpu, node->gpus, node->gpu_count)
        if (pci_address_compare(gpu->pci->address, address) == 0)
            return gpu;
    Gpu *gpu = ARENA_APPEND(&node->arena, node->gpus, node->gpu_count);
    gpu->pci = node_add_pci(node, address);
    return gpu;
}

static void read_information_file(NodeFacts *node, const Entry *folder) {
    PciAddress address;
    if (pci_address_parse(folder->name, &address) < 0)
        return;
    Gpu *gpu = add_gpu(node, address);
    const char *information = value_content(folder, "information");
    const char *model = value_of_key(&node->arena, information, "Model");
    if (!string_equal(model, "Unknown"))
        gpu->model = model;
    gpu->has_uuid =
        gpu_uuid_parse(value_of_key(&node->arena, information, "GPU UUID"), &gpu->uuid) == 0;
}

static void read_probe(NodeFacts *node, Gpu *gpu, const json_object *probe) {
    if (gpu_uuid_parse(field_string(probe, "uuid"), &gpu->uuid) == 0)
        gpu->has_uuid = true;
    gpu->model = string_or(probe_string(node, probe, "model"), gpu->model);
    gpu->memory = field_uint_or(probe, "memory", 0);
    gpu->vmm = probe_truth(probe, "vmm");
    gpu->posix_fd = probe_truth(probe, "posix_fd");
    gpu->vmm_gdr = probe_truth(probe, "vmm_gdr");
    gpu->gdr = probe_truth(probe, "gdr");
    gpu->dmabuf = probe_truth(probe, "dmabuf");

    uint64_t mode;
    if (field_uint(probe, "virtualization", &mode))
        gpu->is_vgpu = truth_from_bool(mode == NVML_VIRTUALIZATION_VGPU_GUEST);
    FOR_EACH_JSON (instance, field(probe, "mig_instances")) {
        GpuUuid uuid;
        if (gpu_uuid_parse(value_string(instance), &uuid) == 0)
            *ARENA_APPEND(&node->arena, gpu->mig_instances, gpu->mig_instance_count) = uuid;
    }
}

static void read_probes(NodeFacts *node, json_object *gpus) {
    if (!gpus)
        return;
    json_object_object_foreach (gpus, key, probe) {
        PciAddress address;
        if (pci_address_parse(key, &address) == 0)
            read_probe(node, add_gpu(node, address), probe);
    }
}

static int compare_gpus(const void *a, const void *b) {
    return pci_address_compare(((const Gpu *)a)->pci->address, ((const Gpu *)b)->pci->address);
}

void gpu_facts_read(NodeFacts *node, const Entry *root, const json_object *probes) {
    for (size_t i = 0; i < node->pci_count; i++)
        if (pci_is_gpu(node->pci[i]))
            add_gpu(node, node->pci[i]->address);

    const Entry *listed = entry_find(root, "proc/driver/nvidia/gpus");
    for (size_t i = 0; i < entry_child_count(listed); i++)
        read_information_file(node, listed->children[i]);
    read_probes(node, field_object(probes, "gpus"));
    if (node->gpus)
        qsort(node->gpus, node->gpu_count, sizeof(Gpu), compare_gpus);
}

bool gpu_is_passed_through(const Gpu *gpu) {
    const char *driver = string_or(gpu->pci->driver, "");
    return strstr(driver, "vfio") || string_equal(driver, "pci-stub") ||
           string_equal(driver, "pciback");
}

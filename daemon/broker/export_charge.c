#include "daemon/broker/export_charge.h"

static uint64_t cost_of(const Export *export, Resource resource) {
    const ChunkList *chunks = &export->memory.chunks;
    switch (resource) {
    case RESOURCE_EXPORTS:
        return 1;
    case RESOURCE_DESCRIPTORS:
        return chunks->count + (export->metadata_fd >= 0);
    case RESOURCE_PERSISTENT_BYTES:
        return export->is_persistent ? chunks->total_size : 0;
    case RESOURCE_METADATA_BYTES:
        return export->metadata_size;
    default:
        return 0;
    }
}

static void force_costs(Export *export, bool is_due) {
    for (Resource resource = 0; export && resource < RESOURCE_COUNT; resource++)
        tab_force(&export->tab, resource, is_due ? cost_of(export, resource) : 0);
}

static int open_tab(Registry *registry, Export *export, Error *error) {
    return tab_open(&export->tab, registry->quotas, export->publisher.workload,
                    export->publisher.uid, error);
}

static int check_gpu_limit(Registry *registry, const Export *export, Error *error) {
    if (!export->is_on_gpu || !export->is_persistent)
        return 0;
    uint64_t bytes = cost_of(export, RESOURCE_PERSISTENT_BYTES);
    const Export *other;
    TAILQ_FOREACH (other, &registry->exports, link)
        if (other->is_on_gpu && gpu_uuid_equal(&other->memory.gpu, &export->memory.gpu))
            bytes += other->tab.amounts[RESOURCE_PERSISTENT_BYTES];
    uint64_t limit = registry->quotas->limits.persistent_bytes_per_gpu;
    if (bytes <= limit)
        return 0;
    registry->quotas->refusals[RESOURCE_PERSISTENT_BYTES]++;
    return refuse_at_limit(gpu_uuid_format(&export->memory.gpu).text, RESOURCE_PERSISTENT_BYTES,
                           GPU_LIMIT_KEY, limit, error);
}

int export_charge(Registry *registry, Export *export, Export *replaced, Error *error) {
    force_costs(replaced, false);
    int r = open_tab(registry, export, error);
    for (Resource resource = 0; r == 0 && resource < RESOURCE_COUNT; resource++)
        r = tab_set(&export->tab, resource, cost_of(export, resource), error);
    if (r == 0)
        r = check_gpu_limit(registry, export, error);
    force_costs(replaced, true);
    return r;
}

int export_charge_regardless(Registry *registry, Export *export, Error *error) {
    int r = open_tab(registry, export, error);
    if (r == 0)
        force_costs(export, true);
    return r;
}

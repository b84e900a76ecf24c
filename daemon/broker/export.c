#include "daemon/broker/export.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>

#include "daemon/loop/closer.h"
#include "daemon/tenant/audit.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

static int access_init(Access *access, const Actor *actor) {
    *access = (Access){.actor = *actor, .at = (uint64_t)time(NULL)};
    if (!actor->workload)
        return 0;
    access->actor.workload = strdup(actor->workload);
    return access->actor.workload ? 0 : -ENOMEM;
}

static void access_release(Access *access) {
    free((char *)access->actor.workload);
}

int export_new(const char *space, const char *name, const Actor *publisher, Export **ret,
               Error *error) {
    AUTO_EXPORT *export = malloc(sizeof(Export));
    if (!export)
        return error_set_no_memory(error);
    *export =
        (Export){.space = strdup(space), .name = strdup(name), .metadata_fd = -1, .slot = NO_SLOT};
    if (access_init(&export->publisher, publisher) < 0 || !export->space || !export->name)
        return error_set_no_memory(error);
    *ret = MOVE(export);
    return 0;
}

int export_read_mapping_rules(Export *export, const json_object *object, Error *error) {
    const char *layout = field_string(object, FIELD_LAYOUT);
    int r = export_layout_check(layout, error);
    if (r < 0)
        return r;
    if (layout && !(export->layout = strdup(layout)))
        return error_set_no_memory(error);
    export->is_read_only = field_is_true(object, FIELD_READ_ONLY);
    return 0;
}

void export_write_mapping_rules(const Export *export, Writer *writer) {
    if (export->is_read_only)
        writer_bool(writer, FIELD_READ_ONLY, true);
    if (export->layout)
        writer_string(writer, FIELD_LAYOUT, export->layout);
}

Export *export_ref(Export *export) {
    export->holder_count++;
    return export;
}

void export_retire(Export *export) {
    export->registry = NULL;
    if (export->idle_timer)
        event_free(MOVE(export->idle_timer));
    readership_watcher_cancel(&export->idle_watcher);
    owner_unref(MOVE(export->owner));
    memory_end_uses(&export->memory);
}

void export_unref(Export *export) {
    if (!export || export->holder_count-- > 0)
        return;
    export_retire(export);
    charge_close(&export->charge);
    memory_release(&export->memory);
    closer_dispose(export->metadata_fd);
    text_release(&export->metadata);
    FOR_EACH (importer, export->importers, export->importer_count)
        access_release(importer);
    free(export->importers);
    access_release(&export->publisher);
    free(export->listing);
    free(export->cluster_uuid);
    free(export->layout);
    free(export->name);
    free(export->space);
    free(export);
}

uint64_t export_cost(const Export *export, Resource resource) {
    const ChunkList *chunks = &export->memory.chunks;
    switch (resource) {
    case RESOURCE_EXPORTS:
        return 1;
    case RESOURCE_DESCRIPTORS:
        return chunks->count + (export->metadata_fd >= 0);
    case RESOURCE_PERSISTENT_BYTES:
        return export->is_persistent ? chunks->total_size : 0;
    case RESOURCE_PERSISTENT_HOST_BYTES:
        return export->is_persistent && !export->is_on_gpu ? chunks->total_size : 0;
    case RESOURCE_METADATA_BYTES:
        return export->metadata_size;
    default:
        return 0;
    }
}

/* The entry that gives way: the process's own earlier one, else a free one, else the oldest. */
static size_t find_entry_to_replace(const Export *export, const Actor *importer) {
    for (size_t i = 0; i < export->importer_count; i++) {
        const Actor *known = &export->importers[i].actor;
        if (known->pid == importer->pid && known->uid == importer->uid)
            return i;
    }
    return u64_min(export->importer_count, IMPORTERS_KEPT - 1);
}

void export_note_importer(Export *export, const Actor *importer) {
    if (!export->importers)
        export->importers = calloc(IMPORTERS_KEPT, sizeof(Access));
    Access access;
    if (!export->importers || access_init(&access, importer) < 0)
        return;
    size_t replaced = find_entry_to_replace(export, importer);
    if (replaced == export->importer_count)
        export->importer_count++;
    access_release(&export->importers[replaced]);
    memmove(export->importers + 1, export->importers, replaced * sizeof(Access));
    export->importers[0] = access;
}

void export_audit(const Export *export, const char *event, const Actor *actor, Charge *payer) {
    if (!charge_count_audit_line(payer))
        return;
    char space[PATH_MAX + 128];
    char generation[24];
    char bytes[24];
    snprintf(space, sizeof space, "%.*s", space_shown_length(export->space), export->space);
    snprintf(generation, sizeof generation, "%" PRIu64, export->generation);
    snprintf(bytes, sizeof bytes, "%" PRIu64, export->size);
    GpuUuidText gpu = gpu_uuid_format(&export->memory.gpu);
    const AuditDetail details[] = {
        {"space", space},
        {"export", export->name},
        {"generation", generation},
        {"bytes", bytes},
        {"gpu", export->is_on_gpu ? gpu.text : "host"},
    };
    audit_write(event, actor, details, ARRAY_LENGTH(details));
}

/* An export: a buffer that has been published under a name, and what it costs its publisher. */
#pragma once

#include "daemon/broker/memory.h"
#include "daemon/broker/owner.h"
#include "daemon/broker/readership.h"
#include "daemon/store/store.h"
#include "daemon/tenant/quotas.h"
#include "proto/varlink/fields.h"
#include "proto/varlink/writer.h"

#define IDLE_LIMIT_DEFAULT_MS (UINT64_C(24) * 60 * 60 * 1000)
/* A century is as good as never, and is still safe to add to a time. */
#define IDLE_LIMIT_MAX_MS (IDLE_LIMIT_DEFAULT_MS * 365 * 100)
#define IMPORTERS_KEPT 8

/* Who published or imported an export, and when. */
typedef struct {
    Actor actor; /* It owns its workload's name. */
    uint64_t at; /* In Unix seconds. */
} Access;

typedef struct Export {
    char *space;
    char *name;
    uint64_t generation;
    uint64_t request_id; /* Identifies a repeat of the Publish call. 0 if the call had none. */

    bool is_on_gpu;
    Memory memory;
    uint64_t offset; /* The buffer is `size` bytes of the memory, from here on. */
    uint64_t size;
    /* The GPU's multi-node NVLink domain, if it has one and the chunks have fabric handles. */
    char *cluster_uuid;
    unsigned clique;
    bool is_read_only;
    char *layout; /* The publisher's label for the arrangement of the bytes, or NULL. */

    uint64_t metadata_size;
    Text metadata;   /* Small metadata is kept here. */
    int metadata_fd; /* Large metadata is in this sealed memfd. Otherwise it is -1. */

    bool is_persistent;
    Owner *owner;           /* The export ends with it. NULL if there is none. */
    bool has_lost_owner;    /* The owner ended while gdrd was not running. */
    uint64_t idle_limit_ms; /* The export ends after this long out of use. 0 is never. */

    Access publisher;
    Access *importers; /* The latest comes first, and each process appears once. */
    size_t importer_count;
    Charge charge;
    size_t holder_count; /* How many hold it beside its first holder. See export_ref(). */
    char *listing;       /* The JSON of what never changes about it, once it has been listed. */

    /* The rest belongs to the registry. */
    struct Registry *registry; /* NULL unless it is published. */
    TAILQ_ENTRY(Export) link;
    LIST_ENTRY(Export) owner_link;
    struct GpuUse *gpu_use; /* Set if it is persistent GPU memory. */
    struct event *idle_timer;
    uint64_t last_used_ms;          /* By store_uptime_ms(). */
    ReadershipWatcher idle_watcher; /* It watches if there is an idle limit. */
    uint64_t name_digest;
    bool has_unknown_readers;
    size_t slot; /* In the restart store, or NO_SLOT. */
} Export;

#define AUTO_EXPORT AUTO(export_unref_indirect) Export

int export_new(const char *space, const char *name, const Actor *publisher, Export **ret,
               Error *error);
/* Takes `read_only` and `layout` from the parameters of Publish, or from a stored record. */
int export_read_mapping_rules(Export *export, const json_object *object, Error *error);
/* Writes those of the two that the export has. */
void export_write_mapping_rules(const Export *export, Writer *writer);
/* Keeps the export's memory and its charge after it has left the registry, until export_unref(). */
Export *export_ref(Export *export);
/* Frees the export, unless somebody else still holds it. It accepts NULL. */
void export_unref(Export *export);
/* Ends what only a published export has: its idle timer, its owner and the copies in progress. */
void export_retire(Export *export);

static inline void export_unref_indirect(Export **export) {
    export_unref(*export);
}

static inline ReadershipKey export_readership_key(const Export *export) {
    return (ReadershipKey){.name_digest = export->name_digest, .generation = export->generation};
}

/* How much of `resource` the export takes. */
uint64_t export_cost(const Export *export, Resource resource);
/* Adds to the list of recent importers. If memory is short, the import goes unrecorded. */
void export_note_importer(Export *export, const Actor *importer);
/* Writes a line about the export to the audit log, if `payer` can pay for it. */
void export_audit(const Export *export, const char *event, const Actor *actor, Charge *payer);

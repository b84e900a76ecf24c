/* Publish and Prepare of io.gdrd.broker.
 *
 * Publishing has three stages. First gdrd builds the export from the call, and checks all that it
 * can by itself. For GPU memory it then has a checker confirm the GPU and the sizes with the
 * driver. Last it enters the export into the registry, and answers once the restart store has it.
 */
#include <inttypes.h>

#include "common/hex.h"
#include "daemon/api/deferral.h"
#include "daemon/api/export_json.h"
#include "daemon/api/session.h"
#include "daemon/broker/fd_checks.h"

/* The state of a Publish call. It owns the export until the registry takes it. */
typedef struct {
    Call *call;
    Export *export;
    MemoryCheck check;
} Publication;

static int check_host_chunks(const ChunkList *chunks, Error *error) {
    for (size_t i = 0; i < chunks->count; i++) {
        const Chunk *chunk = &chunks->items[i];
        int r = fd_check_host_chunk(chunk->fd, chunk->size, error);
        if (r < 0)
            return r;
        if (i + 1 < chunks->count && chunk->size % (uint64_t)getpagesize() != 0)
            return error_set_invalid(error, "chunks", "Round the sizes up to whole pages.",
                                     "chunks can be mapped end to end only if all but the last "
                                     "fill whole pages");
    }
    return 0;
}

static int take_memory(Call *call, Export *export, Error *error) {
    int r = call_take_chunks(call, &export->memory.chunks, error);
    if (r < 0)
        return r;

    uint64_t total = export->memory.chunks.total_size;
    export->offset = field_uint_or(call->parameters, FIELD_OFFSET, 0);
    export->size = field_uint_or(call->parameters, FIELD_SIZE, 0);
    if (export->size > total || export->offset > total - export->size)
        return error_set(error, ERROR_FALSE_CLAIM, "Give a range that lies within the chunks.",
                         "%" PRIu64 " bytes at offset %" PRIu64 " do not fit in chunks of %" PRIu64
                         " bytes",
                         export->size, export->offset, total);

    export->is_on_gpu = field_is(call->parameters, FIELD_KIND, VALUE_MEMORY_KIND_CUDA);
    if (export->is_on_gpu)
        return call_get_gpu(call, &export->memory.gpu, error);
    if (!field_is(call->parameters, FIELD_KIND, VALUE_MEMORY_KIND_HOST) ||
        field(call->parameters, FIELD_GPU) || export->memory.chunks.fabric_count > 0)
        return error_set_invalid(error, "kind", "Use 'cuda' with a GPU, or 'host' without one.",
                                 "the kind of memory is not one that gdrd knows");
    return check_host_chunks(&export->memory.chunks, error);
}

static int take_metadata(Call *call, Export *export, Error *error) {
    static const char remedy[] = "Send up to 4 KiB as 'hex', or a sealed memfd as 'fd' and 'size'.";
    const json_object *metadata = field(call->parameters, FIELD_METADATA);
    if (!metadata)
        return 0;
    const char *hex = field_string(metadata, FIELD_HEX);
    if (hex && !field(metadata, FIELD_FD)) {
        bool fits = strlen(hex) <= 2 * INLINE_METADATA_BYTES_MAX;
        int r = fits ? hex_decode_string(hex, &export->metadata) : -EINVAL;
        if (r == -ENOMEM)
            return error_set_no_memory(error);
        if (r < 0)
            return error_set_invalid(
                error, "metadata", remedy,
                "the metadata is too long to be inline, or is not hexadecimal");
        export->metadata_size = export->metadata.length;
        return 0;
    }
    int *fd = message_find_fd(&call->request, metadata, FIELD_FD);
    if (hex || !fd || !field_uint(metadata, FIELD_SIZE, &export->metadata_size))
        return error_set_invalid(error, "metadata", remedy, "the metadata is in neither form");
    if (export->metadata_size > METADATA_BYTES_MAX)
        return error_set(error, ERROR_LIMIT_REACHED, "Publish that much as an export of its own.",
                         "metadata can have at most %" PRIu64 " bytes", METADATA_BYTES_MAX);
    export->metadata_fd = fd_move(fd);
    return fd_check_metadata(export->metadata_fd, export->metadata_size, error);
}

static int choose_lifetime(Call *call, const Space *space, Export *export, Error *error) {
    Owners *owners = &call_registry(call)->owners;
    const Identity *identity = &call->peer->identity;
    export->is_persistent = field_is_true(call->parameters, FIELD_PERSISTENT);
    if (field_uint(call->parameters, FIELD_IDLE_LIMIT_MS, &export->idle_limit_ms) &&
        (!export->is_persistent || export->idle_limit_ms == 0))
        return error_set_invalid(error, "idle_limit_ms", "Make the export persistent, or omit it.",
                                 "an idle limit is a time above 0, for a persistent export");
    export->idle_limit_ms = u64_min(export->idle_limit_ms, IDLE_LIMIT_MAX_MS);
    if (!export->is_persistent) {
        int r = owner_of_process(owners, identity, &export->owner, error);
        if (r < 0)
            return r;
        return owner_charge(export->owner, &call->peer->charge, error);
    }
    if (!call_api(call)->broker->allows_persistence)
        return error_set(error, ERROR_LIMIT_REACHED,
                         "Publish it from a process that stays, or ask the operator.",
                         "the operator has switched persistent exports off (AllowPersistent)");

    /* In a key's space other workloads may depend on the export, so it outlasts the publisher's. */
    if (!space->is_keyed) {
        int r = owner_of_workload(owners, &identity->workload, &export->owner, error);
        if (r < 0)
            return r;
    }
    if (!export->owner && export->idle_limit_ms == 0)
        export->idle_limit_ms = IDLE_LIMIT_DEFAULT_MS;
    return 0;
}

static bool has_fabric_handles(const Call *call) {
    FOR_EACH_JSON (chunk, field(call->parameters, FIELD_CHUNKS))
        if (field(chunk, FIELD_FABRIC))
            return true;
    const Session *session = call->peer->session;
    return session->staged.fabric_count > 0;
}

/* An importer needs the GPU's NVLink domain to tell whether a fabric handle can work for it. */
static int note_nvlink_domain(const Call *call, Export *export, Error *error) {
    if (export->memory.chunks.fabric_count == 0)
        return 0;
    const Gpu *gpu =
        node_find_gpu(&call_scan(call)->facts, field_string(call->parameters, FIELD_GPU), NULL);
    if (!gpu || !gpu->nvlink.cluster)
        return 0;
    export->clique = gpu->nvlink.clique;
    export->cluster_uuid = strdup(gpu->nvlink.cluster);
    return export->cluster_uuid ? 0 : error_set_no_memory(error);
}

static int build_export(Call *call, Export **ret, Error *error) {
    Space space;
    const char *name = NULL;
    int r = call_get_space_and_name(call, &space, &name, error);
    if (r < 0)
        return r;
    Actor publisher = identity_actor(&call->peer->identity);
    AUTO_EXPORT *export = NULL;
    r = export_new(space.name, name, &publisher, &export, error);
    if (r < 0)
        return r;
    export->request_id = field_uint_or(call->parameters, FIELD_REQUEST_ID, 0);
    r = take_memory(call, export, error);
    if (r < 0)
        return r;
    r = note_nvlink_domain(call, export, error);
    if (r < 0)
        return r;
    r = export_read_mapping_rules(export, call->parameters, error);
    if (r < 0)
        return r;
    r = take_metadata(call, export, error);
    if (r < 0)
        return r;
    r = choose_lifetime(call, &space, export, error);
    if (r < 0)
        return r;
    *ret = MOVE(export);
    return 0;
}

/* Returns the generation that an earlier attempt of the same request was given, or 0. */
static uint64_t find_earlier_attempt(Registry *registry, const Export *export) {
    if (export->request_id == 0)
        return 0;
    const Export *current = registry_find(registry, export->space, export->name);
    if (current && current->request_id == export->request_id)
        return current->generation;
    Request request = {.id = export->request_id, .space = export->space, .name = export->name};
    return ledger_find_receipt(registry->store->ledger, &request);
}

static int commit(Call *call, Error *error) {
    Publication *publication = call->state;
    Export *export = publication->export;
    Registry *registry = call_registry(call);
    export->generation = find_earlier_attempt(registry, export);
    if (export->generation == 0) {
        /* The chunks pass from the connection's charge to the export's. */
        int r = call_update_charge(call, error);
        if (r < 0)
            return r;
        bool exclusive = field_is_true(call->parameters, FIELD_EXCLUSIVE);
        r = registry_publish(registry, export, exclusive, error);
        if (r < 0)
            return r;
        publication->export = NULL;
        call_audit(call, "publish", export);
    }
    /* After a repeat, `export` is only a likeness of one that may have gone since. */
    const Export *published = registry_find(registry, export->space, export->name);
    if (published && published->generation == export->generation)
        reply_with_export_in_use(call, published);
    else
        reply_with_export(call, export);
    return call_reply_once_stored(call, error);
}

static void on_checked(Job *job, const Error *failure) {
    Call *call = CONTAINER_OF(job, Publication, check.job)->call;
    if (failure)
        call_end(call, failure);
    else
        call_resume(call, commit);
}

static void release_publication(void *state) {
    Publication *publication = state;
    job_cancel(&publication->check.job);
    export_unref(publication->export);
}

int broker_publish(Call *call, Error *error) {
    if (has_fabric_handles(call) && !call_scan(call))
        return call_after_scan(call, AWAIT_ANY_SCAN, broker_publish, error);
    Publication *publication = call_new_state(call, sizeof *publication, release_publication);
    if (!publication)
        return error_set_no_memory(error);
    publication->call = call;
    int r = build_export(call, &publication->export, error);
    if (r < 0)
        return r;
    assert(publication->export);
    if (!publication->export->is_on_gpu)
        return commit(call, error);

    publication->check =
        (MemoryCheck){.job = {.done = on_checked, .workload = call->peer->charge.account},
                      .memory = &publication->export->memory};
    r = checkers_submit(&call_api(call)->broker->checkers, &publication->check, error);
    if (r < 0)
        return r;
    return CALL_DEFERRED;
}

int broker_prepare(Call *call, Error *error) {
    GpuUuid gpu;
    int r = call_get_gpu(call, &gpu, error);
    if (r < 0)
        return r;
    return worker_pool_warm(&call_api(call)->broker->checkers, &gpu, error);
}

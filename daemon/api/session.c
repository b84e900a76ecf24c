#include "daemon/api/session.h"

#include <inttypes.h>

#include "daemon/broker/fd_checks.h"
#include "proto/types/export_rules.h"

#define ATTACH_EACH "Attach one descriptor for each chunk, and give its index as 'fd'."

void session_release(void *opaque) {
    Session *session = opaque;
    chunk_list_release(&session->staged);
    memory_release(&session->attached);
    session_end_watch(session);
    ipc_exporter_disconnect(MOVE(session->ipc_exporter));
}

size_t session_count_fds(const void *opaque) {
    const Session *session = opaque;
    return session->staged.count + session->attached.chunks.count +
           ipc_exporter_count_fds(session->ipc_exporter);
}

void session_discard_staged(Session *session) {
    chunk_list_release(&session->staged);
}

void session_end_watch(Session *session) {
    Watch *watch = MOVE(session->watch);
    if (!watch)
        return;
    prefix_watcher_cancel(&watch->watcher);
    charge_close(&watch->charge);
    free(watch);
}

int broker_stage(Call *call, Error *error) {
    Session *session = call->peer->session;
    json_object *chunks = field(call->parameters, FIELD_CHUNKS);
    if (array_length(chunks) > CHUNKS_PER_MESSAGE)
        return error_set_invalid(error, "chunks", "Send further chunks with Stage.",
                                 "a call can carry at most %d chunks", CHUNKS_PER_MESSAGE);
    FOR_EACH_JSON (chunk, chunks) {
        uint64_t size;
        int *fd = message_find_fd(&call->request, chunk, FIELD_FD);
        if (!fd || !field_uint(chunk, FIELD_SIZE, &size))
            return error_set_invalid(error, "chunks", ATTACH_EACH,
                                     "a chunk lacks a size, or a descriptor of its own");
        /* Only Publish says whether this is GPU or host memory. Until then, accept either. */
        int r = fd_check_chunk(*fd, error);
        if (r < 0)
            return r;
        r = chunk_list_add(&session->staged, fd, size, field_string(chunk, FIELD_FABRIC), error);
        if (r < 0)
            return r;
    }
    return 0;
}

int call_take_chunks(Call *call, ChunkList *ret, Error *error) {
    Session *session = call->peer->session;
    ChunkList *staged = &session->staged;
    int r = broker_stage(call, error);
    if (r < 0)
        return r;
    if (staged->count == 0)
        return error_set_invalid(error, "chunks", ATTACH_EACH, "the call has no chunk");
    if (staged->count != field_uint_or(call->parameters, FIELD_CHUNK_COUNT, staged->count))
        return error_set_invalid(error, "chunk_count", "Send all of them again, on one connection.",
                                 "only %zu chunk%s arrived, which is not the number announced",
                                 staged->count, plural(staged->count));
    if (staged->fabric_count != 0 && staged->fabric_count != staged->count)
        return error_set_invalid(error, "chunks", "Give each a fabric handle, or none.",
                                 "only some chunks have a fabric handle");
    *ret = *staged;
    *staged = (ChunkList){0};
    return 0;
}

/* No checker is needed here, since the copier confirms the GPU and the sizes when it maps them. */
int broker_attach(Call *call, Error *error) {
    Session *session = call->peer->session;
    memory_release(&session->attached);
    int r = call_get_gpu(call, &session->attached.gpu, error);
    if (r < 0)
        return r;
    return call_take_chunks(call, &session->attached.chunks, error);
}

int call_get_space(const Call *call, Space *space, Error *error) {
    Peer *peer = call->peer;
    Session *session = peer->session;
    int r = space_find(space, &call_registry(call)->store->ledger->salt, &peer->identity,
                       field_string(call->parameters, FIELD_KEY), error);
    if (r < 0)
        return r;
    if (!space->is_keyed || space->key_digest == session->last_key_digest)
        return 0;
    r = charge_count_key(&peer->charge, space->key_digest, error);
    if (r < 0)
        return r;
    session->last_key_digest = space->key_digest;
    return 0;
}

int call_get_space_and_name(const Call *call, Space *space, const char **ret_name, Error *error) {
    *ret_name = field_string(call->parameters, FIELD_NAME);
    int r = export_name_check(*ret_name, error);
    if (r < 0)
        return r;
    return call_get_space(call, space, error);
}

const char *missing_export_remedy(const Space *space) {
    if (space->is_keyed)
        return "Check the name with 'gdrctl ls', that the publisher has the same key, and that it "
               "still runs or published the export as persistent.";
    return "Check the name with 'gdrctl ls'. To share between containers, jobs or users, give "
           "both sides one key in GDRD_KEY ('gdrctl keygen').";
}

int refuse_missing_export(const Space *space, const char *name, Error *error) {
    return error_set(error, ERROR_NO_SUCH_EXPORT, missing_export_remedy(space),
                     "there is no export named '%s' in the space of %s", name,
                     space->is_keyed ? "this key" : space->name);
}

int call_check_export(const Call *call, const Space *space, const char *name, const Export *export,
                      Error *error) {
    uint64_t generation;
    if (field_uint(call->parameters, FIELD_GENERATION, &generation) &&
        (!export || export->generation != generation))
        return error_set(error, ERROR_SUPERSEDED, "Look the name up again.",
                         "generation %" PRIu64 " of '%s' has been replaced or withdrawn",
                         generation, name);
    if (!export)
        return refuse_missing_export(space, name, error);
    return 0;
}

int call_find_export(const Call *call, Export **ret, Error *error) {
    Space space;
    const char *name = NULL;
    int r = call_get_space_and_name(call, &space, &name, error);
    if (r < 0)
        return r;
    Export *export = registry_find(call_registry(call), space.name, name);
    r = call_check_export(call, &space, name, export, error);
    if (r < 0)
        return r;
    *ret = export;
    return 0;
}

void call_audit(Call *call, const char *event, const Export *export) {
    Actor caller = identity_actor(&call->peer->identity);
    export_audit(export, event, &caller, &call->peer->charge);
}

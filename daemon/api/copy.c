/* Copy of io.gdrd.broker. broker/copiers.h explains how a copy is made. */
#include <inttypes.h>

#include "daemon/api/session.h"
#include "proto/types/export_rules.h"

typedef struct {
    Call *call;
    Copy copy;
} CopyWait;

static void release_wait(void *state) {
    CopyWait *wait = state;
    job_cancel(&wait->copy.job);
}

static void on_copied(Job *job, const Error *failure) {
    const CopyWait *wait = CONTAINER_OF(job, CopyWait, copy.job);
    writer_string(&wait->call->reply, FIELD_PATH, wait->copy.path);
    call_end(wait->call, failure);
}

static int check_range(uint64_t offset, uint64_t size, uint64_t available, const char *what,
                       Error *error) {
    if (size <= available && offset <= available - size)
        return 0;
    return error_set_invalid(
        error, "size", "Give a range that lies within both the export and the buffer.",
        "%" PRIu64 " bytes at offset %" PRIu64 " pass the end of %s, which has %" PRIu64, size,
        offset, what, available);
}

static int read_copy(const Call *call, Export *export, Copy *copy, Error *error) {
    Session *session = call->peer->session;
    if (session->attached.chunks.count == 0)
        return error_set_invalid(error, "name", "Call Attach first.",
                                 "this connection has no buffer to copy with");
    if (!export->is_on_gpu)
        return error_set(error, ERROR_WRONG_MEMORY_KIND, "Import it: anyone can map host memory.",
                         "'%s' is host memory", export->name);
    if (export->is_read_only && field_is_true(call->parameters, FIELD_WRITE))
        return export_refuse_write(export->name, error);

    uint64_t size = field_uint_or(call->parameters, FIELD_SIZE, 0);
    uint64_t offset = field_uint_or(call->parameters, FIELD_OFFSET, 0);
    uint64_t buffer_offset = field_uint_or(call->parameters, FIELD_BUFFER_OFFSET, 0);
    int r = check_range(offset, size, export->size, "the export", error);
    if (r < 0)
        return r;
    r = check_range(buffer_offset, size, session->attached.chunks.total_size, "the buffer", error);
    if (r < 0)
        return r;
    *copy =
        (Copy){.job = {.done = on_copied, .workload = call->peer->charge.account},
               .memories = {[SIDE_EXPORT] = &export->memory, [SIDE_CALLER] = &session->attached},
               .offsets = {[SIDE_EXPORT] = export->offset + offset, [SIDE_CALLER] = buffer_offset},
               .size = size,
               .source = field_is_true(call->parameters, FIELD_WRITE) ? SIDE_CALLER : SIDE_EXPORT};
    return 0;
}

int broker_copy(Call *call, Error *error) {
    Broker *broker = call_api(call)->broker;
    Export *export = NULL;
    int r = call_find_export(call, &export, error);
    if (r < 0)
        return r;
    CopyWait *wait = call_new_state(call, sizeof *wait, release_wait);
    if (!wait)
        return error_set_no_memory(error);
    wait->call = call;
    r = read_copy(call, export, &wait->copy, error);
    if (r < 0)
        return r;
    r = call_reserve(call, ROOM_FOR_COPY, 1, error);
    if (r != 0)
        return r;
    if (!broker->allows_copies)
        return error_set(error, ERROR_COPY_REFUSED,
                         "Ask the operator to allow them, or give both sides the same GPU.",
                         "the operator has switched brokered copies off");
    r = copiers_submit(&broker->copiers, &wait->copy, error);
    if (r < 0)
        return r;

    Actor caller = identity_actor(&call->peer->identity);
    registry_note_import(export, &caller);
    call_audit(call, wait->copy.source == SIDE_CALLER ? "copy-to" : "copy-from", export);
    writer_uint(&call->reply, FIELD_GENERATION, export->generation);
    return CALL_DEFERRED;
}

/* Import and GetChunks of io.gdrd.broker, which hand an export's descriptors to the caller, and
 * AwaitExport, which finds an export in the same way and only describes it. */
#include <inttypes.h>

#include "daemon/api/deferral.h"
#include "daemon/api/export_json.h"
#include "daemon/api/session.h"

/* Writes the reply, once the call's export has been found. */
typedef int Answer(Call *call, Export *export, Error *error);

/* The state of a call that waits for its export. */
typedef struct {
    Call *call;
    Answer *answer;
    Space space;
    ExportWaiter waiter;
    struct event *timer; /* NULL if there is no timeout. */
    /* The export that ended the wait. The caller gets it even if it is withdrawn before the
     * caller's turn has come. */
    Export *export;
} ImportWait;

static void audit_import(Call *call, const void *export) {
    call_audit(call, "import", export);
}

/* Gives NULL if the call names no reader. */
static int find_reader(const Call *call, Reader **ret, Error *error) {
    uint64_t id;
    *ret = NULL;
    if (!field_uint(call->parameters, FIELD_READER, &id))
        return 0;
    *ret = readers_find(&call_registry(call)->readers, id);
    if (!*ret)
        return error_set_invalid(error, FIELD_READER.name, "Call AddReader again.",
                                 "gdrd does not know that reader, or has lost it in a restart");
    if (!reader_has_ticket(*ret, field_uint_or(call->parameters, FIELD_TICKET, 0)))
        return error_set_invalid(error, FIELD_TICKET.name,
                                 "Write the ticket into its slot, and leave it there.",
                                 "the reader's table does not have that ticket");
    return 0;
}

/* Counts the caller among the export's readers, or else records that those are not all known. */
static int count_as_reader(const Call *call, Export *export, Error *error) {
    Reader *reader = NULL;
    int r = find_reader(call, &reader, error);
    if (r < 0)
        return r;
    uint64_t ticket = field_uint_or(call->parameters, FIELD_TICKET, 0);
    if (!reader || !reader_begin_hold(reader, ticket, export_readership_key(export)))
        registry_note_unknown_reader(call_registry(call), export);
    return 0;
}

static int hand_over(Call *call, Export *export, Error *error) {
    size_t fd_count = export_chunks_in_reply(export, 0) + (export->metadata_fd >= 0);
    int r = call_reserve(call, ROOM_FOR_FDS, fd_count, error);
    if (r != 0)
        return r;
    r = count_as_reader(call, export, error);
    if (r < 0)
        return r;
    Actor importer = identity_actor(&call->peer->identity);
    if (export->registry)
        registry_note_import(export, &importer);
    reply_with_export(call, export);
    reply_with_chunks(call, export, 0);
    reply_with_metadata(call, export);
    /* Audit afterwards, so that the client waits less, and only a reply that left is logged. */
    call->after_reply = audit_import;
    call->after_reply_argument = export;
    return 0;
}

static void release_wait(void *state) {
    ImportWait *wait = state;
    export_waiter_cancel(&wait->waiter);
    if (wait->timer)
        event_free(wait->timer);
    export_unref(wait->export);
}

static int answer_with_arrival(Call *call, Error *error) {
    const ImportWait *wait = call->state;
    return wait->answer(call, wait->export, error);
}

static void on_arrived(ExportWaiter *waiter, Export *export) {
    ImportWait *wait = CONTAINER_OF(waiter, ImportWait, waiter);
    if (wait->timer)
        event_del(wait->timer);
    wait->export = export_ref(export);
    /* The export is as good as handed over, so its publisher must not be told that it has no
     * readers before this call's turn. A failure comes again in that turn, and is reported then. */
    Error unused;
    if (wait->answer == hand_over)
        (void)count_as_reader(wait->call, export, &unused);
    call_resume(wait->call, answer_with_arrival);
}

static void on_timeout(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    const ImportWait *wait = context;
    Error error;
    error_format(&error, ERROR_WAIT_TIMED_OUT, missing_export_remedy(&wait->space),
                 "no %sexport named '%s' appeared in the space of %s within %" PRIu64 " ms",
                 wait->waiter.newer_than > 0 ? "newer " : "", wait->waiter.name,
                 wait->space.is_keyed ? "this key" : wait->space.name,
                 field_uint_or(wait->call->parameters, FIELD_TIMEOUT_MS, 0));
    call_end(wait->call, &error);
}

static int start_waiting(Call *call, const Space *space, const char *name, uint64_t newer_than,
                         Answer *answer, Error *error) {
    ImportWait *wait = call_new_state(call, sizeof *wait, release_wait);
    if (!wait)
        return error_set_no_memory(error);
    wait->call = call;
    wait->answer = answer;
    space_copy(&wait->space, space);
    int r = call_begin_wait(call, on_timeout, &wait->timer, error);
    if (r < 0)
        return r;
    wait->waiter = (ExportWaiter){
        .space = wait->space.name, .name = name, .newer_than = newer_than, .arrived = on_arrived};
    registry_add_waiter(call_registry(call), &wait->waiter);
    return CALL_DEFERRED;
}

static int find_and_answer(Call *call, Answer *answer, Error *error) {
    Space space;
    const char *name = NULL;
    int r = call_get_space_and_name(call, &space, &name, error);
    if (r < 0)
        return r;
    uint64_t newer_than = field_uint_or(call->parameters, FIELD_NEWER_THAN, 0);
    Export *export = registry_find(call_registry(call), space.name, name);
    if (export && export->generation > newer_than)
        return answer(call, export, error);
    if (field_is_true(call->parameters, FIELD_WAIT))
        return start_waiting(call, &space, name, newer_than, answer, error);
    if (export)
        return error_set(error, ERROR_NO_SUCH_EXPORT, "Give a timeout, to wait for the next one.",
                         "'%s' has no generation newer than %" PRIu64, name, newer_than);
    return refuse_missing_export(&space, name, error);
}

int broker_import(Call *call, Error *error) {
    Reader *reader = NULL;
    int r = find_reader(call, &reader, error);
    if (r < 0)
        return r;
    return find_and_answer(call, hand_over, error);
}

static int describe(Call *call, Export *export, Error *error) {
    (void)error;
    reply_with_export_in_use(call, export);
    return 0;
}

int broker_await_export(Call *call, Error *error) {
    return find_and_answer(call, describe, error);
}

int broker_get_chunks(Call *call, Error *error) {
    Export *export = NULL;
    int r = call_find_export(call, &export, error);
    if (r < 0)
        return r;
    uint64_t first = field_uint_or(call->parameters, FIELD_FIRST, 0);
    size_t count = export->memory.chunks.count;
    if (first >= count)
        return error_set_invalid(error, "first", "Count chunks from 0.",
                                 "'%s' has only %zu chunk%s", export->name, count, plural(count));
    r = call_reserve(call, ROOM_FOR_FDS, export_chunks_in_reply(export, first), error);
    if (r != 0)
        return r;
    /* Whoever has made an Import has these chunks already, so this caller got round it. */
    if (first < CHUNKS_PER_MESSAGE)
        registry_note_unknown_reader(call_registry(call), export);
    reply_with_chunks(call, export, first);
    return 0;
}

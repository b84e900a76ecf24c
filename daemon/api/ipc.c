#include "daemon/api/ipc.h"

#include "daemon/api/export_json.h"
#include "daemon/api/session.h"
#include "proto/types/export_rules.h"

static IpcExporters *call_ipc_exporters(const Call *call) {
    return &call_api(call)->broker->ipc_exporters;
}

static int become_exporter(Call *call, Error *error) {
    Session *session = call->peer->session;
    Space space;
    const char *name = NULL;
    int r = call_get_space_and_name(call, &space, &name, error);
    if (r < 0)
        return r;
    if (session->ipc_exporter) {
        if (string_equal(session->ipc_exporter->space, space.name) &&
            string_equal(session->ipc_exporter->name, name))
            return 0;
        return error_set_invalid(error, "name", "Use a connection for each.",
                                 "this connection offers files under another name or key");
    }
    Actor caller = identity_actor(&call->peer->identity);
    r = ipc_exporter_new(call_ipc_exporters(call), space.name, name, &caller, &call->peer->charge,
                         &session->ipc_exporter, error);
    if (r < 0)
        return r;
    ipc_exporter_audit(session->ipc_exporter, "offer", &caller, &call->peer->charge);
    return 0;
}

static int add_file(Call *call, IpcExporter *exporter, const json_object *file, Error *error) {
    static const char *const kinds[IPC_FILE_KIND_COUNT] = {
        [IPC_FILE_EVENTS] = VALUE_IPC_FILE_KIND_EVENTS,
        [IPC_FILE_TABLE] = VALUE_IPC_FILE_KIND_TABLE,
        [IPC_FILE_SEGMENT] = VALUE_IPC_FILE_KIND_SEGMENT,
    };
    const char *name = field_string(file, FIELD_NAME);
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    int *fd = message_find_fd(&call->request, file, FIELD_FD);
    for (IpcFileKind kind = 0; fd && kind < IPC_FILE_KIND_COUNT; kind++)
        if (field_is(file, FIELD_KIND, kinds[kind]))
            return ipc_exporter_add(exporter, kind, name, fd, error);
    return error_set_invalid(error, "files",
                             "Attach one descriptor for each file, and give its index as 'fd'.",
                             "'%s' lacks a known kind, or a descriptor of its own", name);
}

int broker_offer_ipc(Call *call, Error *error) {
    const Session *session = call->peer->session;
    int r = become_exporter(call, error);
    if (r < 0)
        return r;
    FOR_EACH_JSON (file, field(call->parameters, FIELD_FILES)) {
        r = add_file(call, session->ipc_exporter, file, error);
        if (r < 0)
            return r;
    }
    return 0;
}

int broker_retract_ipc(Call *call, Error *error) {
    const Session *session = call->peer->session;
    const char *name = field_string(call->parameters, FIELD_NAME);
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    if (session->ipc_exporter)
        ipc_exporter_remove(session->ipc_exporter, name);
    return 0;
}

/* One model takes hundreds of calls, so a run of them from one exporter gets a single line. */
static void audit_fetch(Call *call, const IpcExporter *exporter) {
    Session *session = call->peer->session;
    if (session->last_fetched_from == exporter->serial)
        return;
    session->last_fetched_from = exporter->serial;
    Actor caller = identity_actor(&call->peer->identity);
    ipc_exporter_audit(exporter, "fetch", &caller, &call->peer->charge);
}

int broker_fetch_ipc(Call *call, Error *error) {
    json_object *names = field(call->parameters, FIELD_NAMES);
    if (array_length(names) > CHUNKS_PER_MESSAGE)
        return error_set_invalid(error, "names", "Ask for the others in further calls.",
                                 "a call can ask for at most %d files", CHUNKS_PER_MESSAGE);
    Space space;
    int r = call_get_space(call, &space, error);
    if (r < 0)
        return r;
    r = call_reserve(call, ROOM_FOR_FDS, array_length(names), error);
    if (r != 0)
        return r;
    const IpcExporters *all = call_ipc_exporters(call);
    writer_begin_array(&call->reply, FIELD_FILES);
    FOR_EACH_JSON (item, names) {
        const IpcExporter *exporter = NULL;
        int fd = ipc_exporters_find(all, space.name, string_or(value_string(item), ""), &exporter);
        writer_begin_object(&call->reply, NO_KEY);
        if (fd >= 0) {
            writer_uint(&call->reply, FIELD_FD, call_attach_fd(call, fd));
            audit_fetch(call, exporter);
        }
        writer_end_object(&call->reply);
    }
    writer_end_array(&call->reply);
    writer_bool(&call->reply, FIELD_JUST_STARTED, ipc_exporters_are_returning(all));
    return 0;
}

static void write_exporter(Writer *writer, const IpcExporter *exporter, bool is_for_operator) {
    writer_begin_object(writer, NO_KEY);
    writer_string(writer, FIELD_NAME, exporter->name);
    writer_uint(writer, FIELD_SHM_FILES,
                exporter->counts[IPC_FILE_EVENTS] + exporter->counts[IPC_FILE_TABLE]);
    writer_uint(writer, FIELD_SEGMENTS, exporter->counts[IPC_FILE_SEGMENT]);
    if (exporter->state == IPC_EXPORTER_ENDED) {
        writer_uint(writer, FIELD_ENDED_AT, exporter->since);
        writer_uint(writer, FIELD_PENDING_EVENTS, exporter->pending_events);
    }
    if (is_for_operator) {
        const Actor *actor = &exporter->actor;
        space_write_name(writer, exporter->space);
        writer_string(writer, FIELD_WORKLOAD, actor->workload);
        writer_uint(writer, FIELD_UID, actor->uid);
        writer_optional_uint(writer, FIELD_PID, actor->pid > 0, (uint64_t)actor->pid);
    }
    writer_end_object(writer);
}

void reply_with_ipc_exporters(Call *call, bool is_for_operator, IpcExporterFilter *filter,
                              const void *context) {
    size_t count = 0;
    const IpcExporter *exporter;
    TAILQ_FOREACH (exporter, &call_ipc_exporters(call)->list, link) {
        if (exporter->state == IPC_EXPORTER_LEAVING || !filter(exporter, context))
            continue;
        if (count++ == 0)
            writer_begin_array(&call->reply, FIELD_IPC_EXPORTERS);
        write_exporter(&call->reply, exporter, is_for_operator);
    }
    if (count > 0)
        writer_end_array(&call->reply);
}

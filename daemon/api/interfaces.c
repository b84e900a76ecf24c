#include "daemon/api/interfaces.h"

#include "config.h"
#include "daemon/api/deferral.h"
#include "daemon/api/questions.h"
#include "daemon/api/session.h"
#include "proto/formats/message.h"
#include "proto/io.gdrd.common.h"

#define HANDLER(name) name,
static MethodHandler *const admin_handlers[] = {ADMIN_METHODS(HANDLER)};
static MethodHandler *const broker_handlers[] = {BROKER_METHODS(HANDLER)};
static MethodHandler *const node_handlers[] = {NODE_METHODS(HANDLER)};
static MethodHandler *const service_handlers[] = {SERVICE_METHODS(HANDLER)};

/* These take a few microseconds, or need more of the daemon than a scan's result. */
static bool stays_on_loop(MethodHandler *handler) {
    return handler == node_get_nics || handler == node_get_access || handler == node_await_change;
}

static int run_node_method(Call *call, MethodHandler *handler, Error *error) {
    if (handler == node_get_service)
        return handler(call, error);
    if (!call_scan(call))
        return call_after_scan(call, AWAIT_ANY_SCAN, call_start, error);
    return stays_on_loop(handler) ? handler(call, error) : question_ask(call, handler, error);
}

static const Interface interfaces[] = {
    {.definition = &service_interface, .handlers = service_handlers},
    {.definition = &common_interface},
    {.definition = &node_interface, .handlers = node_handlers, .run_when_ready = run_node_method},
    {.definition = &broker_interface, .handlers = broker_handlers},
    {.definition = &admin_interface, .handlers = admin_handlers, .is_for_operators = true},
};

/* That a name is not there is an answer, and not a refusal that an operator should hear of. So is
 * the kind of an export, by which the library learns that it can make a copy itself. */
static bool is_refusal(const Error *error) {
    return error->code != ERROR_NO_SUCH_EXPORT && error->code != ERROR_WAIT_TIMED_OUT &&
           error->code != ERROR_SUPERSEDED && error->code != ERROR_READERS_UNKNOWN &&
           error->code != ERROR_WRONG_MEMORY_KIND;
}

static void note_failure(Call *call, const Error *error) {
    Peer *peer = call->peer;
    session_discard_staged(peer->session);
    if (!is_refusal(error))
        return;
    Actor caller = identity_actor(&peer->identity);
    audit_refusal(call_api(call)->audit, &peer->charge, &caller,
                  field_string(call->request.json, FIELD_METHOD), error);
}

const RpcService api_service = {
    .interfaces = {interfaces, ARRAY_LENGTH(interfaces)},
    .session_size = sizeof(Session),
    .release_session = session_release,
    .count_session_fds = session_count_fds,
    .note_failure = note_failure,
};

int service_get_info(Call *call, Error *error) {
    (void)error;
    Writer *reply = &call->reply;
    writer_string(reply, FIELD_VENDOR, "gdrd");
    writer_string(reply, FIELD_PRODUCT, "gdrd");
    writer_string(reply, FIELD_VERSION, GDRD_VERSION);
    writer_string(reply, FIELD_URL, "man:gdrd(8)");
    writer_begin_array(reply, FIELD_INTERFACES);
    FOR_EACH_ELEMENT (interface, interfaces)
        if (interface_is_served(interface, call->peer->role))
            writer_string(reply, NO_KEY, interface->definition->name);
    writer_end_array(reply);
    return 0;
}

int service_get_interface_description(Call *call, Error *error) {
    const char *name = field_string(call->parameters, FIELD_INTERFACE);
    const Interface *interface = NULL;
    int r = dispatch_find_interface(&api_service.interfaces, name, strlen(name), &interface, error);
    if (r < 0)
        return r;
    writer_string(&call->reply, FIELD_DESCRIPTION, interface->definition->description);
    return 0;
}

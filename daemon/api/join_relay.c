/* JoinRelay of io.gdrd.broker. broker/relay.h explains gdrd's part in the relay. */
#include "daemon/api/session.h"

typedef struct {
    Call *call;
    RelayWaiter waiter;
    int socket;
} Join;

static void release_join(void *state) {
    Join *join = state;
    relay_waiter_cancel(&join->waiter);
    fd_close(&join->socket);
}

static void on_relay_ready(RelayWaiter *waiter, const Error *failure) {
    Call *call = CONTAINER_OF(waiter, Join, waiter)->call;
    if (failure)
        call_end(call, failure);
    else
        call_resume(call, broker_join_relay);
}

/* A process that can see a MIG instance may be shown no other GPU. So on a node that has any, the
 * relay is told which GPUs are whole. */
static int await_relay(Join *join, Error *error) {
    GpuUuidText names[VIEW_GPUS_MAX];
    const char *whole[VIEW_GPUS_MAX + 1] = {0};
    size_t count = 0;
    bool has_mig = false;
    const ScanResult *scan = call_scan(join->call);
    FOR_EACH (gpu, scan ? scan->facts.gpus : NULL, scan->facts.gpu_count) {
        has_mig |= gpu->has_mig == TRUTH_YES;
        if (gpu->has_mig == TRUTH_YES || !gpu->has_uuid || count == VIEW_GPUS_MAX)
            continue;
        names[count] = gpu_uuid_format(&gpu->uuid);
        whole[count] = names[count].text;
        count++;
    }
    Relay *relay = &call_api(join->call)->broker->relay;
    int r = relay_await(relay, &join->waiter, has_mig ? whole : whole + count, error);
    return r < 0 ? r : CALL_DEFERRED;
}

static int check_allowed(const Call *call, const GpuUuid *gpu, Error *error) {
    if (!call_api(call)->broker->allows_copies)
        return error_set(error, ERROR_COPY_REFUSED,
                         "Ask the operator to allow them, or run the job without the plugin.",
                         "the operator has switched brokered copies off (AllowCopies = no)");
    if (gpu->is_mig)
        return error_set(error, ERROR_COPY_REFUSED, "Run the job without the plugin.",
                         "gdrd makes no copies under MIG, where the driver keeps instances apart");
    if (scanner_has_gpu(call_api(call)->scanner, gpu) == TRUTH_NO)
        return error_set(error, ERROR_COPY_REFUSED, "Check the UUID against 'gdrctl topo'.",
                         "gdrd sees no such GPU as %s", gpu_uuid_format(gpu).text);
    return 0;
}

static int admit(Join *join, const GpuUuid *gpu, Error *error) {
    Call *call = join->call;
    Peer *peer = call->peer;
    Relay *relay = &call_api(call)->broker->relay;
    Space space;
    int r = space_find(&space, &relay->salt, &peer->identity,
                       field_string(call->parameters, FIELD_KEY), error);
    if (r < 0)
        return r;
    r = call_reserve(call, ROOM_FOR_FDS, 1, error);
    if (r != 0)
        return r;
    GpuUuidText name = gpu_uuid_format(gpu);
    r = relay_admit(relay, &peer->charge, &space, name.text, &join->socket, error);
    if (r < 0)
        return r;
    Actor caller = identity_actor(&peer->identity);
    if (charge_count_audit_line(&peer->charge))
        audit_write("join-relay", &caller, &(AuditDetail){"gpu", name.text}, 1);
    writer_uint(&call->reply, FIELD_FD, call_attach_fd(call, join->socket));
    return 0;
}

int broker_join_relay(Call *call, Error *error) {
    GpuUuid gpu;
    int r = call_get_gpu(call, &gpu, error);
    if (r < 0)
        return r;
    /* This checks the key, and counts it. */
    Space space;
    r = call_get_space(call, &space, error);
    if (r < 0)
        return r;
    r = check_allowed(call, &gpu, error);
    if (r < 0)
        return r;
    Join *join = call_new_state(call, sizeof *join, release_join);
    if (!join)
        return error_set_no_memory(error);
    *join = (Join){.call = call, .waiter.done = on_relay_ready, .socket = -1};
    return call_api(call)->broker->relay.state ? admit(join, &gpu, error)
                                               : await_relay(join, error);
}

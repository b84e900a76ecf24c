/* The methods that concern the running service: its state, metrics, scans and configuration. */
#include <stdio.h>

#include "common/clock.h"
#include "config.h"
#include "daemon/api/deferral.h"

#define FIRST_SCAN_PATIENCE_MS 500

static const char *store_note(const Store *store) {
    if (store_is_working(store))
        return NULL;
    if (store->notifier->failure != 0)
        return "Exports may not survive a restart: gdrd cannot reach its service manager.";
    return "Exports end with this gdrd: it has no restart store. Run it under its systemd "
           "unit, or with --keep.";
}

static void add_note(Writer *reply, const char *note) {
    if (note)
        writer_string(reply, NO_KEY, note);
}

static void write_notes(const Api *api, Writer *reply) {
    char note[2 * sizeof(Error)];
    const Store *store = api->broker->registry.store;
    writer_begin_array(reply, FIELD_NOTES);
    add_note(reply, store_note(store));
    add_note(reply, identity_weakness());
    if (store->set_aside.count > 0) {
        snprintf(note, sizeof note,
                 "Stored exports that this gdrd cannot read: %zu. Its log says why, and 'gdrctl rm "
                 "--all' frees them.",
                 store->set_aside.count);
        add_note(reply, note);
    }
    if (api->scanner->has_failed) {
        snprintf(note, sizeof note, "The last scan failed (%s). %s", api->scanner->failure.message,
                 api->scanner->failure.remedy);
        add_note(reply, note);
    }
    if (api->config->files_have_mistake)
        add_note(reply, "The configuration has a mistake, so the last good one is in force. 'gdrd "
                        "--check-config' shows it.");
    if (api->broker->registry.quotas->limits.store_limits_exports)
        add_note(reply, "The limit on exports is lower than configured, to fit the restart store.");
    if (!api->broker->allows_copies)
        add_note(reply, "Brokered copies are switched off.");
    if (!api->broker->allows_persistence)
        add_note(reply, "Persistent exports are switched off.");
    writer_end_array(reply);
}

/* On a node without a GPU all persistent memory is host memory, so the lower limit is in force. */
static uint64_t limit_in_force(const Limits *limits, const ScanResult *scan, Resource resource,
                               LimitScope scope) {
    uint64_t limit = limits->most[resource][scope];
    if (resource != RESOURCE_PERSISTENT_BYTES || !scan || scan->facts.gpu_count > 0)
        return limit;
    return u64_min(limit, limits->most[RESOURCE_PERSISTENT_HOST_BYTES][scope]);
}

static void write_limits(const Limits *limits, const ScanResult *scan, Writer *reply) {
    writer_begin_object(reply, FIELD_LIMITS);
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
        for (LimitScope scope = 0; scope < SCOPE_COUNT; scope++)
            if (!resource_kinds[resource].is_fixed)
                writer_uint(reply, map_key(resource_kinds[resource].keys[scope]),
                            limit_in_force(limits, scan, resource, scope));
    writer_uint(reply, map_key(GPU_LIMIT_KEY), limits->persistent_bytes_per_gpu);
    writer_end_object(reply);
}

static void write_relay(const Relay *relay, Writer *reply) {
    if (!relay->state && relay_silence(relay) == 0) {
        writer_null(reply, FIELD_RELAY);
        return;
    }
    AUTO_TEXT routes = {0};
    if (relay->state)
        json_append(&routes, field(relay->state, FIELD_ROUTES), JSON_C_TO_STRING_PLAIN);
    writer_begin_object(reply, FIELD_RELAY);
    if (relay->state)
        writer_uint(reply, FIELD_PID, field_uint_or(relay->state, FIELD_PID, 0));
    else
        writer_null(reply, FIELD_PID);
    writer_uint(reply, FIELD_RANKS, array_length(field(relay->state, FIELD_RANKS)));
    writer_uint(reply, FIELD_SILENT_SECONDS, relay_silence(relay));
    writer_json(reply, FIELD_ROUTES, relay->state && !routes.failed ? text_string(&routes) : "[]");
    writer_end_object(reply);
}

int node_get_service(Call *call, Error *error) {
    (void)error;
    const Broker *broker = call_api(call)->broker;
    const Store *store = broker->registry.store;
    Writer *reply = &call->reply;
    writer_begin_object(reply, FIELD_SERVICE);
    writer_string(reply, FIELD_VERSION, GDRD_VERSION);
    writer_bool(reply, FIELD_SURVIVES_RESTART, store_is_working(store));
    writer_uint(reply, FIELD_SET_ASIDE, store->set_aside.count);
    writer_bool(reply, FIELD_COPIES, broker->allows_copies);
    writer_bool(reply, FIELD_PERSISTENCE, broker->allows_persistence);
    write_limits(&broker->registry.quotas->limits, call_scan(call), reply);
    write_relay(&broker->relay, reply);
    writer_string(reply, FIELD_RELAY_ROUTE, broker->relay.route);
    write_notes(call_api(call), reply);
    writer_end_object(reply);
    return 0;
}

static int write_revision(Call *call, Error *error) {
    (void)error;
    writer_uint(&call->reply, FIELD_REVISION, call_api(call)->scanner->revision);
    return 0;
}

int node_await_change(Call *call, Error *error) {
    if (field_uint_or(call->parameters, FIELD_REVISION, 0) != call_api(call)->scanner->revision)
        return write_revision(call, error);
    int r = charge_set(&call->peer->charge, RESOURCE_WAITERS, 1, error);
    if (r < 0)
        return r;
    return call_after_scan(call, AWAIT_NEXT_SUCCESS, write_revision, error);
}

typedef struct {
    Call *call;
    CounterWaiter waiter;
} MetricsWait;

static void release_metrics_wait(void *state) {
    MetricsWait *wait = state;
    counter_waiter_cancel(&wait->waiter);
}

static void write_metrics(Call *call, const Entry *sampled) {
    AUTO_TEXT text = {0};
    metrics_write(call_api(call)->metrics, sampled, &text);
    writer_string(&call->reply, FIELD_TEXT, text_string(&text));
    call->reply.text.failed |= text.failed;
}

static void on_counters_read(CounterWaiter *waiter, const Entry *sampled) {
    Call *call = CONTAINER_OF(waiter, MetricsWait, waiter)->call;
    write_metrics(call, sampled);
    call_end(call, NULL);
}

static int get_metrics_with_counters(Call *call, Error *error) {
    MetricsWait *wait = call_new_state(call, sizeof *wait, release_metrics_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (MetricsWait){.call = call, .waiter.done = on_counters_read};
    if (sampler_await_counters(call_api(call)->sampler, &wait->waiter))
        return CALL_DEFERRED;
    write_metrics(call, NULL);
    return 0;
}

typedef struct {
    Call *call;
    ScanWaiter waiter;
    struct event *timeout;
} FirstScanWait;

static void release_first_scan_wait(void *state) {
    FirstScanWait *wait = state;
    scan_waiter_cancel(&wait->waiter);
    if (wait->timeout)
        event_free(wait->timeout);
}

static int get_metrics_now(Call *call, Error *error) {
    if (call_scan(call))
        return get_metrics_with_counters(call, error);
    write_metrics(call, NULL);
    return 0;
}

static void on_first_scan(ScanWaiter *waiter, const Error *failure) {
    (void)failure;
    call_resume(CONTAINER_OF(waiter, FirstScanWait, waiter)->call, get_metrics_now);
}

static void on_first_scan_slow(evutil_socket_t fd, short what, void *call) {
    (void)fd, (void)what;
    call_resume(call, get_metrics_now);
}

/* Metrics matter most when scans fail or hang, so they need none. A script that asks right after
 * the start still gets the node's metrics, if the first scan is quick. */
int admin_get_metrics(Call *call, Error *error) {
    Scanner *scanner = call_api(call)->scanner;
    uint64_t age_ms = now_ms() - scanner->started_at_ms;
    if (scanner->result || scanner->has_failed || age_ms >= FIRST_SCAN_PATIENCE_MS)
        return get_metrics_now(call, error);
    FirstScanWait *wait = call_new_state(call, sizeof *wait, release_first_scan_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (FirstScanWait){.call = call,
                            .waiter.done = on_first_scan,
                            .timeout = evtimer_new(scanner->loop, on_first_scan_slow, call)};
    struct timeval rest = timeval_from_ms(FIRST_SCAN_PATIENCE_MS - age_ms);
    if (!wait->timeout || event_add(wait->timeout, &rest) < 0)
        return error_set_no_memory(error);
    int r = scanner_wait(scanner, &wait->waiter, AWAIT_ANY_SCAN, error);
    if (r < 0)
        return r;
    return CALL_DEFERRED;
}

int admin_rescan(Call *call, Error *error) {
    return call_after_scan(call, AWAIT_DRIVER_SCAN, NULL, error);
}

typedef struct {
    Call *call;
    ReloadWaiter waiter;
} ReloadWait;

static void release_reload_wait(void *state) {
    ReloadWait *wait = state;
    reload_waiter_cancel(&wait->waiter);
}

static int await_refresh(Call *call, Error *error) {
    return call_after_scan(call, AWAIT_REFRESH, NULL, error);
}

static void on_reloaded(ReloadWaiter *waiter, const Error *failure) {
    Call *call = CONTAINER_OF(waiter, ReloadWait, waiter)->call;
    if (failure)
        call_end(call, failure);
    else
        call_resume(call, await_refresh);
}

int admin_reload(Call *call, Error *error) {
    ReloadWait *wait = call_new_state(call, sizeof *wait, release_reload_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (ReloadWait){.call = call, .waiter.done = on_reloaded};
    int r = live_config_reload(call_api(call)->config, &wait->waiter, error);
    if (r < 0)
        return r;
    return CALL_DEFERRED;
}

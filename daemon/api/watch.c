/* Watch of io.gdrd.broker, which follows the exports whose names begin with a prefix.
 *
 * The watch belongs to the connection and not to one call, so it also notices what happens between
 * an answer and the next call. It remembers only that something has changed, because each answer
 * is the whole list. A client that is slow to ask therefore costs nothing more. */
#include "daemon/api/export_json.h"
#include "daemon/api/session.h"
#include "proto/types/export_rules.h"

static void on_changed(PrefixWatcher *watcher) {
    Watch *watch = CONTAINER_OF(watcher, Watch, watcher);
    watch->has_news = true;
    if (watch->waiting_call)
        call_resume(MOVE(watch->waiting_call), broker_watch);
}

static int start_watching(Call *call, const Space *space, const char *prefix, Error *error) {
    Session *session = call->peer->session;
    session_end_watch(session);
    size_t size = strlen(prefix) + 1;
    Watch *watch = session->watch = calloc(1, sizeof *watch + size);
    if (!watch)
        return error_set_no_memory(error);
    charge_open_beside(&watch->charge, &call->peer->charge);
    int r = charge_set(&watch->charge, RESOURCE_WAITERS, 1, error);
    if (r < 0) {
        session_end_watch(session);
        return r;
    }
    space_copy(&watch->space, space);
    watch->has_news = true;
    watch->watcher = (PrefixWatcher){.space = watch->space.name,
                                     .prefix = memcpy(watch + 1, prefix, size),
                                     .changed = on_changed};
    registry_add_watcher(call_registry(call), &watch->watcher);
    return 0;
}

/* A reply can be dropped and made again, so the news count as told only once it has left. */
static void forget_news(Call *call, const void *unused) {
    (void)unused;
    Session *session = call->peer->session;
    session->watch->has_news = false;
}

static void stop_waiting(void *state) {
    Watch **watch = state;
    (*watch)->waiting_call = NULL;
}

static int wait_for_news(Call *call, Watch *watch, Error *error) {
    Watch **state = call_new_state(call, sizeof(Watch *), stop_waiting);
    if (!state)
        return error_set_no_memory(error);
    *state = watch;
    watch->waiting_call = call;
    return CALL_DEFERRED;
}

int broker_watch(Call *call, Error *error) {
    Session *session = call->peer->session;
    const char *prefix = string_or(field_string(call->parameters, FIELD_PREFIX), "");
    Space space;
    int r = export_prefix_check(prefix, error);
    if (r < 0)
        return r;
    r = call_get_space(call, &space, error);
    if (r < 0)
        return r;
    if (!session->watch || !string_equal(session->watch->space.name, space.name) ||
        !string_equal(session->watch->watcher.prefix, prefix)) {
        r = start_watching(call, &space, prefix, error);
        if (r < 0)
            return r;
    }
    assert(session->watch);
    if (!session->watch->has_news)
        return wait_for_news(call, session->watch, error);
    reply_with_listing(call, space.name, prefix);
    call->after_reply = forget_news;
    return 0;
}

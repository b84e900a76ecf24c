#include "daemon/api/deferral.h"

#include "common/clock.h"

/* A longer timeout counts as none. It would overflow the timer's arithmetic. */
#define TIMEOUT_MAX_MS (UINT64_C(1) << 42)

typedef struct {
    Call *call;
    ScanWaiter waiter;
    MethodHandler *resume;
} ScanWait;

static void release_scan_wait(void *state) {
    ScanWait *wait = state;
    scan_waiter_cancel(&wait->waiter);
}

static void on_scanned(ScanWaiter *waiter, const Error *failure) {
    const ScanWait *wait = CONTAINER_OF(waiter, ScanWait, waiter);
    if (failure || !wait->resume)
        call_end(wait->call, failure);
    else
        call_resume(wait->call, wait->resume);
}

int call_after_scan(Call *call, ScanCondition condition, MethodHandler *resume, Error *error) {
    ScanWait *wait = call_new_state(call, sizeof *wait, release_scan_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (ScanWait){.call = call, .waiter.done = on_scanned, .resume = resume};
    int r = scanner_wait(call_api(call)->scanner, &wait->waiter, condition, error);
    if (r < 0)
        return r;
    return CALL_DEFERRED;
}

typedef struct {
    Call *call;
    NotifierWaiter waiter;
} StoreWait;

static void release_store_wait(void *state) {
    StoreWait *wait = state;
    notifier_waiter_cancel(&wait->waiter);
}

static void on_stored(NotifierWaiter *waiter) {
    call_end(CONTAINER_OF(waiter, StoreWait, waiter)->call, NULL);
}

int call_reply_once_stored(Call *call, Error *error) {
    StoreWait *wait = call_new_state(call, sizeof *wait, release_store_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (StoreWait){.call = call, .waiter.done = on_stored};
    return store_await(call_registry(call)->store, &wait->waiter) ? CALL_DEFERRED : 0;
}

int call_begin_wait(Call *call, event_callback_fn on_timeout, struct event **timer, Error *error) {
    int r = charge_set(&call->peer->charge, RESOURCE_WAITERS, 1, error);
    if (r < 0)
        return r;
    uint64_t timeout_ms = field_uint_or(call->parameters, FIELD_TIMEOUT_MS, UINT64_MAX);
    if (timeout_ms > TIMEOUT_MAX_MS)
        return 0;
    struct timeval timeout = timeval_from_ms(timeout_ms);
    *timer = evtimer_new(call->peer->server->loop, on_timeout, call->state);
    return *timer && event_add(*timer, &timeout) == 0 ? 0 : error_set_no_memory(error);
}

#include "client/lib/waiting.h"

#include "proto/io.gdrd.broker.h"

/* A wait that the deadline cuts short ends up to this much earlier still. gdrd can then report what
 * did not come, and is not taken for silent. */
#define REPLY_MARGIN_MS 250

static int ask_once(Operation *operation, Writer *request, uint64_t wait_ms, Message *ret,
                    Error *error) {
    size_t length = request->text.length;
    bool after_value = request->after_value;
    if (wait_ms != WAIT_NOT) {
        writer_bool(request, FIELD_WAIT, true);
        writer_optional_uint(request, FIELD_TIMEOUT_MS, wait_ms <= WIRE_NUMBER_MAX, wait_ms);
    }
    int r = operation_exchange(operation, request, NULL, wait_ms, ret, error);
    text_truncate(&request->text, length);
    request->after_value = after_value;
    return r;
}

/* Returns how long to ask gdrd to wait. At least 1 ms of a wait stays, since 0 would ask for no
 * wait and so give another error. */
static uint64_t choose_wait(int64_t timeout_ms, uint64_t elapsed_ms, const Deadline *deadline) {
    if (timeout_ms == 0)
        return WAIT_NOT;
    uint64_t wait_ms = WAIT_WITHOUT_END;
    if (timeout_ms > 0)
        wait_ms = (uint64_t)timeout_ms - u64_min(elapsed_ms, (uint64_t)timeout_ms);
    if (deadline->ends_at != NO_DEADLINE) {
        uint64_t left_ms = deadline->ends_at - u64_min(now_ms(), deadline->ends_at);
        wait_ms = u64_min(wait_ms, left_ms - u64_min(left_ms / 4, REPLY_MARGIN_MS));
    }
    return u64_max(wait_ms, 1);
}

int operation_call_waiting(Operation *operation, Writer *request, int64_t timeout_ms, Message *ret,
                           Error *error) {
    uint64_t began = now_ms();
    operation->deadline.wait_ends_at = timeout_ms > 0 ? began + (uint64_t)timeout_ms : 0;
    unsigned tries = 0;
    int r;
    for (uint64_t sent = began;; sent = now_ms()) {
        r = operation_connect(operation, error);
        if (r < 0)
            break;
        uint64_t wait_ms = choose_wait(timeout_ms, now_ms() - began, &operation->deadline);
        r = ask_once(operation, request, wait_ms, ret, error);
        if (r < 0 && now_ms() - sent > LASTING_WAIT_MS)
            tries = 0;
        if (!operation_should_retry(operation, &r, &tries, error))
            break;
    }
    operation->deadline.wait_ends_at = 0;
    return r;
}

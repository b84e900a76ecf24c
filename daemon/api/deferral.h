/* Ways to make a call wait that several methods share. A handler returns what these return. */
#pragma once

#include "daemon/api/api.h"

/* Defers the call until a scan has ended, and then runs `resume`, which may be NULL. If the scan
 * fails, so does the call. */
int call_after_scan(Call *call, ScanCondition condition, MethodHandler *resume, Error *error);
/* Holds back the reply that has been written until the restart store has caught up. */
int call_reply_once_stored(Call *call, Error *error);
/* Charges for a call that waits, and sets `*timer` to run `on_timeout` with the call's state after
 * the parameter `timeout_ms`, if there is one. The state's owner frees the timer. This returns 0 on
 * success. */
int call_begin_wait(Call *call, event_callback_fn on_timeout, struct event **timer, Error *error);

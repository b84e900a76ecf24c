/* Makes the calls that ask gdrd to wait, such as an import with a timeout.
 *
 * gdrd times such a wait itself, so that its error can say what was missing. If gdrd restarts
 * meanwhile, the request is sent again with the time that is left. */
#pragma once

#include "client/lib/client.h"

/* A request that gdrd has held for this long is not what crashed it, so the count of retries
 * starts again. A wait without end can then outlast any number of restarts. */
#define LASTING_WAIT_MS 10000

/* Sends `request` with `wait` and `timeout_ms` added, and gives the reply. The request is left
 * unfinished, as it came. `timeout_ms` means what it does for gdrclient_options_set_timeout(). */
int operation_call_waiting(Operation *operation, Writer *request, int64_t timeout_ms, Message *ret,
                           Error *error);

/* Sends an Import with a hold (hold.h), so that gdrd counts this process as a reader before it
 * replies.
 *
 * An import does not fail for want of a hold, since it needed none in 0.1.0. If gdrd is too old or
 * too full to give one, the import goes without, and a newer gdrd then answers those who ask about
 * that generation's readers that it cannot tell. */
#pragma once

#include "client/lib/client.h"

/* Does what operation_call_waiting() does. The caller releases `hold`, even after a failure. */
int operation_import_with_hold(Operation *operation, Writer *request, int64_t timeout_ms,
                               Hold *hold, Message *ret, Error *error);

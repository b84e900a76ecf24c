/* The publisher's calls: allocating a buffer, giving it a name, and withdrawing the name. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/memory/buffer.h"

/* Does the work of gdrclient_publish(). `options` is not NULL. */
int publish_by_name(Operation *operation, gdrclient_buffer *buffer, const char *name,
                    const gdrclient_options *options, Error *error);
/* Does the work of gdrclient_withdraw(). A `generation` of 0 accepts any. */
int withdraw_by_name(Operation *operation, const char *name, uint64_t generation, Error *error);

/* How long a rank has waited without a sign of life from the relay.
 *
 * A relay that is stopped, or stuck in the driver, keeps its sockets open, so only time gives it
 * away. The clock also runs while a machine or a container is paused. A silence is therefore the
 * sum of the short steps between a rank's checks, and a long step counts as a short one. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"

typedef struct {
    uint64_t limit_ms;
    atomic_bool has_warned;
} Patience;

/* Starts zeroed. */
typedef struct {
    uint64_t checked_at_ms;
    uint64_t length_ms;
} Silence;

/* Gives the longest silence that a rank bears, which is a minute unless GDRD_DEADLINE is set. */
int silence_load_limit(uint64_t *ret_ms, Error *error);
/* Call this a few times a second while the silence lasts. It warns once at half of the limit,
 * and fails at the limit. */
int silence_extend(Silence *silence, Patience *patience, Error *error);

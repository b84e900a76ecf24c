#include "client/nccl/silence.h"

#include "client/core/deadline.h"
#include "client/nccl/log.h"
#include "proto/types/relay_queue.h"

#define DEFAULT_LIMIT_MS 60000
#define SHORTEST_LIMIT_MS (UINT64_C(4) * RELAY_PULSE_MS)
#define LONGEST_STEP_MS 250

int silence_load_limit(uint64_t *ret_ms, Error *error) {
    uint64_t chosen_ms = 0;
    int r = deadline_load_from_environment(&chosen_ms, error);
    if (r < 0)
        return r;
    *ret_ms = chosen_ms > 0 ? u64_max(chosen_ms, SHORTEST_LIMIT_MS) : DEFAULT_LIMIT_MS;
    return 0;
}

int silence_extend(Silence *silence, Patience *patience, Error *error) {
    uint64_t now = now_ms();
    if (silence->checked_at_ms != 0)
        silence->length_ms += u64_min(now - silence->checked_at_ms, LONGEST_STEP_MS);
    silence->checked_at_ms = now;
    if (silence->length_ms >= patience->limit_ms)
        return error_set(error, ERROR_DAEMON_SILENT, RELAY_SILENCE_REMEDY, RELAY_SILENCE_PROBLEM,
                         silence->length_ms / 1000);
    if (silence->length_ms >= patience->limit_ms / 2 &&
        !atomic_exchange(&patience->has_warned, true))
        log_warning("gdrd's relay is slow to answer, and this rank will give up if that lasts",
                    "Run 'gdrctl status' to see whether it has recovered.");
    return 0;
}

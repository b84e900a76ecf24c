/* gdrd's side of the relay, the process that carries NCCL's messages (daemon/relay/main.c).
 *
 * gdrd decides who may use the relay, and is not involved afterwards. To admit a rank, it makes a
 * socket pair, and gives one end to the rank and the other to the relay, along with the rank's
 * space and payer. The rank is charged until the relay reports that it has left.
 *
 * The relay outlives gdrd, so gdrd stores nothing about it. A new gdrd connects to the relay's
 * socket, and rebuilds the charges from its first report. Spaces are named with a salt that the
 * relay keeps, so ranks with one key meet even if different gdrds admitted them.
 *
 * A working relay reports twice a second. gdrd never gives up on one that falls silent, since it
 * may recover with its jobs, but says so and in the end refuses new ranks. */
#pragma once

#include "daemon/loop/helper.h"
#include "daemon/tenant/quotas.h"
#include "daemon/tenant/space.h"

#define RELAY_PROGRAM "gdrd-relay"

typedef struct RelayRank RelayRank;

/* Starts zeroed, except for `done`. */
typedef struct RelayWaiter {
    void (*done)(struct RelayWaiter *waiter, const Error *failure);
    bool is_waiting;
    LIST_ENTRY(RelayWaiter) link;
} RelayWaiter;

/* Starts zeroed, except for the first two members. */
typedef struct {
    struct event_base *loop;
    Quotas *quotas;
    const char *route; /* the operator's choice, as a RouteChoice of formats/relay.varlink */

    Text path;
    Helper *process;    /* NULL unless gdrd is connected to a relay */
    json_object *state; /* its latest report, or NULL before the first */
    struct event *tick;
    uint64_t
        silent_seconds; /* counted in ticks, so that a pause of gdrd or the machine adds none */
    SpaceSalt salt;
    uint64_t last_id;
    LIST_HEAD(, RelayRank) ranks;
    LIST_HEAD(, RelayWaiter) waiters;
} Relay;

/* Looks for a relay that an earlier gdrd has started. Its socket is in `state_folder`, or else
 * beside `socket_path`. Either may be NULL. */
void relay_find(Relay *relay, const char *state_folder, const char *socket_path);
/* Leaves the relay running. */
void relay_release(Relay *relay);

/* Returns for how many seconds the relay has not answered, or 0 if that is no cause for concern. */
uint64_t relay_silence(const Relay *relay);

/* Has `waiter` called once there is a `state`. If no relay runs, this starts one that sees only the
 * `gpus`, or all if there is none. That is an array of UUIDs that ends with NULL. */
int relay_await(Relay *relay, RelayWaiter *waiter, const char *const *gpus, Error *error);
/* Does nothing if `waiter` is not waiting. */
void relay_waiter_cancel(RelayWaiter *waiter);
/* Charges a rank to the same account as `payer`, and gives its socket. It needs a `state`. */
int relay_admit(Relay *relay, const Charge *payer, const Space *space, const char *gpu,
                int *ret_socket, Error *error);

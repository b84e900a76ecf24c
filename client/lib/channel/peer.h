/* How one end of a channel signals to the other, and waits for it.
 *
 * A wait begins by spinning, because a handover takes less time than waking a thread. After that it
 * sleeps on the other end's bell. A GPU cannot ring that, so between a promise and its completion
 * the wait polls instead, at intervals that grow with the time that it has taken. Before each sleep
 * it checks that the other end is alive, and that its own GPU has not failed. */
#pragma once

#include "client/lib/channel/channel.h"

/* Wakes the other end, if it sleeps. Call it after each promise. */
void peer_ring(gdrclient_channel *channel);
/* Records this end's new state, and tells the other. */
void peer_tell_state(gdrclient_channel *channel, EndState state);

/* Waits until the other end has completed handover number `count` of the slot. With a `count` of 0
 * it only checks the other end's state. */
int peer_await_handover(gdrclient_channel *channel, size_t slot, uint64_t count,
                        const gdrclient_options *options, Error *error);
/* Waits until a consumer has opened the channel. It fails if that has left again, and has not
 * received every message. */
int peer_await_consumer(gdrclient_channel *channel, const gdrclient_options *options, Error *error);

/* Fails with ERROR_BAD_MESSAGE, for a header that has an impossible `what`. */
int error_set_bad_header(const gdrclient_channel *channel, const char *what, Error *error);

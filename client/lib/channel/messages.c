/* The calls on an open channel: passing slots back and forth, and ending the stream of messages. */
#include "client/lib/channel/peer.h"

static int check_role(const gdrclient_channel *channel, Role role, Error *error) {
    if (channel->role == role)
        return 0;
    return error_set_invalid(error, "channel", "Make a second channel for the other direction.",
                             "this end of channel '%s' is not its %s", channel->name,
                             role_name(role));
}

/* Begins a call, which call_end() must end if this succeeds. */
static int call_begin(gdrclient_channel *channel, Error *error) {
    if (channel->pid != getpid())
        return error_set_invalid(error, "channel",
                                 "Create or open the channel in the process that uses it.",
                                 "this end of channel '%s' was inherited by fork()", channel->name);
    if (atomic_exchange(&channel->is_in_call, true))
        return error_set_invalid(error, "channel", "Use each end from one thread at a time.",
                                 "another call on this end of channel '%s' is under way",
                                 channel->name);
    return 0;
}

/* After most errors the order of messages could no longer be relied on. Such an error is final, and
 * the other end is told, so that it does not wait for this one. */
static int call_end(gdrclient_channel *channel, int result, const Error *error) {
    bool is_final = result < 0 && error->code != ERROR_INVALID_ARGUMENT &&
                    error->code != ERROR_WAIT_TIMED_OUT && error->code != ERROR_INTERRUPTED &&
                    error->code != ERROR_CHANNEL_CLOSED;
    if (is_final && !channel->has_failed) {
        channel->has_failed = true;
        channel->failure = *error;
        peer_tell_state(channel, END_ABANDONED);
    }
    atomic_store_explicit(&channel->is_in_call, false, memory_order_release);
    return result;
}

/* Evaluates `work` as one call on the channel. */
#define CHANNEL_CALL(channel, error, work)                                                         \
    (call_begin(channel, error) < 0 ? error_result(error) : call_end(channel, work, error))

static int repeat_failure(const gdrclient_channel *channel, Error *error) {
    *error = channel->failure;
    return error_result(error);
}

static int check_open(const gdrclient_channel *channel, Role role, Error *error) {
    int r = check_role(channel, role, error);
    if (r < 0)
        return r;
    if (channel->has_failed)
        return repeat_failure(channel, error);
    if (channel->state == END_FINISHED)
        return error_set(error, ERROR_CHANNEL_CLOSED, "Free this end.",
                         "this end has closed channel '%s'", channel->name);
    return 0;
}

static size_t next_slot(const gdrclient_channel *channel) {
    return channel->position % channel->slot_count;
}

/* Returns how many messages the next slot has carried before. */
static uint64_t laps(const gdrclient_channel *channel) {
    return channel->position / channel->slot_count;
}

static char *slot_address(const gdrclient_channel *channel, size_t slot) {
    return (char *)gdrclient_buffer_address(channel->slots) +
           slot * slot_stride(channel->slot_size);
}

/* The promise comes second, because it could not be taken back if the stream were refused. */
static int hand_over(gdrclient_channel *channel, size_t slot, void *stream, Error *error) {
    Handovers *handovers = &channel->header->slots[slot].handovers[channel->role];
    uint32_t count = (uint32_t)channel->held[slot];
    if (channel->marks) {
        int r = stream_marks_set(channel->marks, slot, &handovers->done, count, stream, error);
        if (r < 0)
            return r;
    } else {
        atomic_store(&handovers->done, count);
    }
    atomic_store(&handovers->promised, count);
    channel->held[slot] = 0;
    peer_ring(channel);
    return 0;
}

static int reserve(gdrclient_channel *channel, const gdrclient_options *options, void **ret,
                   Error *error) {
    int r = check_open(channel, ROLE_PRODUCER, error);
    if (r < 0)
        return r;
    size_t slot = next_slot(channel);
    r = peer_await_handover(channel, slot, laps(channel), options, error);
    if (r < 0)
        return r;
    channel->held[slot] = laps(channel) + 1;
    *ret = slot_address(channel, slot);
    return 0;
}

int gdrclient_channel_reserve(gdrclient_channel *channel, const gdrclient_options *options,
                              void **ret_slot, gdrclient_error **ret_error) {
    if (!channel || !ret_slot)
        return error_deliver_null_argument(ret_error);
    Error error;
    options = options_or_defaults(options);
    int r = CHANNEL_CALL(channel, &error, reserve(channel, options, ret_slot, &error));
    return error_deliver(r, &error, ret_error);
}

static int send_slot(gdrclient_channel *channel, size_t size, const void *metadata,
                     size_t metadata_size, void *stream, Error *error) {
    int r = check_open(channel, ROLE_PRODUCER, error);
    if (r < 0)
        return r;
    size_t slot = next_slot(channel);
    if (channel->held[slot] == 0)
        return error_set_invalid(error, "channel", "Reserve a slot for each message.",
                                 "no slot of channel '%s' is reserved", channel->name);
    if (size > channel->slot_size)
        return error_set_invalid(error, "size", "Send less, or create a channel with larger slots.",
                                 "%zu bytes do not fit the slots of channel '%s', which have %zu",
                                 size, channel->name, channel->slot_size);
    if (metadata_size > GDRCLIENT_MESSAGE_METADATA_BYTES)
        return error_set_invalid(error, "metadata", "Put the rest in the slot.",
                                 "a message can have %d bytes of metadata, but this has %zu",
                                 GDRCLIENT_MESSAGE_METADATA_BYTES, metadata_size);
    SharedSlot *shared = &channel->header->slots[slot];
    atomic_store(&shared->size, size);
    if (metadata_size > 0)
        memcpy(shared->metadata, metadata, metadata_size);
    atomic_store(&shared->metadata_size, metadata_size);
    r = hand_over(channel, slot, stream, error);
    if (r < 0)
        return r;
    channel->position++;
    return 0;
}

int gdrclient_channel_send(gdrclient_channel *channel, size_t size, const void *metadata,
                           size_t metadata_size, void *stream, gdrclient_error **ret_error) {
    if (!channel || (!metadata && metadata_size > 0))
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = CHANNEL_CALL(channel, &error,
                         send_slot(channel, size, metadata, metadata_size, stream, &error));
    return error_deliver(r, &error, ret_error);
}

static int receive(gdrclient_channel *channel, const gdrclient_options *options, void **ret_slot,
                   size_t *ret_size, Error *error) {
    int r = check_open(channel, ROLE_CONSUMER, error);
    if (r < 0)
        return r;
    size_t slot = next_slot(channel);
    if (channel->held[slot] != 0)
        return error_set_invalid(error, "channel",
                                 "Release the oldest message first, or create a channel with more "
                                 "slots.",
                                 "the next message of channel '%s' needs a slot that this end "
                                 "still holds",
                                 channel->name);
    r = peer_await_handover(channel, slot, laps(channel) + 1, options, error);
    if (r < 0)
        return r;
    const SharedSlot *shared = &channel->header->slots[slot];
    size_t size = atomic_load(&shared->size);
    size_t metadata_size = atomic_load(&shared->metadata_size);
    if (size > channel->slot_size || metadata_size > sizeof channel->metadata)
        return error_set_bad_header(channel, "size of a message", error);
    memcpy(channel->metadata, shared->metadata, metadata_size);
    channel->metadata_size = metadata_size;
    channel->held[slot] = laps(channel) + 1;
    atomic_store(&channel->header->ends[ROLE_CONSUMER].received, ++channel->position);
    *ret_slot = slot_address(channel, slot);
    *ret_size = size;
    return 0;
}

int gdrclient_channel_receive(gdrclient_channel *channel, const gdrclient_options *options,
                              void **ret_slot, size_t *ret_size, gdrclient_error **ret_error) {
    if (!channel || !ret_slot || !ret_size)
        return error_deliver_null_argument(ret_error);
    Error error;
    options = options_or_defaults(options);
    int r = CHANNEL_CALL(channel, &error, receive(channel, options, ret_slot, ret_size, &error));
    return error_deliver(r, &error, ret_error);
}

const void *gdrclient_channel_metadata(const gdrclient_channel *channel, size_t *ret_size) {
    size_t size = channel ? channel->metadata_size : 0;
    if (ret_size)
        *ret_size = size;
    return size > 0 ? channel->metadata : NULL;
}

/* This works whatever has become of the producer, since the message itself was good. */
static int release(gdrclient_channel *channel, const void *address, void *stream, Error *error) {
    int r = check_role(channel, ROLE_CONSUMER, error);
    if (r < 0)
        return r;
    size_t offset = (uintptr_t)address - (uintptr_t)slot_address(channel, 0);
    size_t slot = offset / slot_stride(channel->slot_size);
    if (slot >= channel->slot_count || slot_address(channel, slot) != address ||
        channel->held[slot] == 0)
        return error_set_invalid(error, "slot", "Release each message once.",
                                 "this end of channel '%s' holds no message at %p", channel->name,
                                 address);
    return hand_over(channel, slot, stream, error);
}

int gdrclient_channel_release(gdrclient_channel *channel, const void *slot, void *stream,
                              gdrclient_error **ret_error) {
    if (!channel || !slot)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = CHANNEL_CALL(channel, &error, release(channel, slot, stream, &error));
    return error_deliver(r, &error, ret_error);
}

static int finish(gdrclient_channel *channel, const gdrclient_options *options, Error *error) {
    if (channel->has_failed)
        return repeat_failure(channel, error);
    int r = channel->marks ? stream_marks_wait(channel->marks, error) : 0;
    if (r < 0)
        return r;
    peer_tell_state(channel, END_FINISHED);
    /* The name ends with the producer, so a consumer that came later would find nothing. */
    return channel->role == ROLE_PRODUCER ? peer_await_consumer(channel, options, error) : 0;
}

int gdrclient_channel_finish(gdrclient_channel *channel, const gdrclient_options *options,
                             gdrclient_error **ret_error) {
    if (!channel)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = CHANNEL_CALL(channel, &error, finish(channel, options_or_defaults(options), &error));
    return error_deliver(r, &error, ret_error);
}

size_t gdrclient_channel_slot_size(const gdrclient_channel *channel) {
    return channel ? channel->slot_size : 0;
}

int gdrclient_channel_buffer(gdrclient_channel *channel, gdrclient_buffer **ret,
                             gdrclient_error **ret_error) {
    if (!channel || !ret)
        return error_deliver_null_argument(ret_error);
    atomic_fetch_add(&channel->slots->loan_count, 1);
    *ret = channel->slots;
    return error_deliver(0, NULL, ret_error);
}

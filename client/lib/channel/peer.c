#include "client/lib/channel/peer.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "client/core/deadline.h"
#include "client/lib/channel/lifeline.h"

/* A death rings no bell, so this is how long it can go unnoticed. */
#define SLEEP_MAX_US 50000
/* Polling for the other end's stream adds at most this fraction to a wait, within these bounds. */
#define POLL_DIVISOR 16
#define POLL_MIN_US 20
#define POLL_MAX_US 1000

/* What a look at the header finds, unless it fails. */
typedef enum {
    FOUND_NOTHING,
    FOUND_PROMISE,
    FOUND_READY
} Found;

typedef struct {
    gdrclient_channel *channel;
    const Handovers *handovers; /* NULL in a wait for the consumer's arrival */
    uint64_t count;
    Deadline deadline; /* only for its cancel check */
    Found found;
    uint64_t found_at; /* when `found` last changed; in microseconds, like `ends_at` */
    uint64_t ends_at;
} Wait;

static SharedEnd *own_end(const gdrclient_channel *channel) {
    return &channel->header->ends[channel->role];
}

static SharedEnd *peer_end(const gdrclient_channel *channel) {
    return &channel->header->ends[role_opposite(channel->role)];
}

static const char *peer_name(const gdrclient_channel *channel) {
    return role_name(role_opposite(channel->role));
}

void peer_ring(gdrclient_channel *channel) {
    atomic_fetch_add(&own_end(channel)->bell, 1);
    if (atomic_load(&peer_end(channel)->is_asleep))
        syscall(SYS_futex, &own_end(channel)->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void peer_tell_state(gdrclient_channel *channel, EndState state) {
    channel->state = state;
    atomic_store(&own_end(channel)->state, state);
    peer_ring(channel);
}

int error_set_bad_header(const gdrclient_channel *channel, const char *what, Error *error) {
    return error_set(error, ERROR_BAD_MESSAGE,
                     "Look for a stray write in either process, and make a new channel.",
                     "the header of channel '%s' has an impossible %s", channel->name, what);
}

static int error_set_peer_lost(const gdrclient_channel *channel, const char *how, Error *error) {
    const char *remedy = channel->role == ROLE_PRODUCER
                             ? "Free this end, and create the channel again for the next consumer."
                             : "Free this end, and open the channel again to wait for the next "
                               "producer.";
    return error_set(error, ERROR_PEER_LOST, remedy, "the %s of channel '%s' has %s",
                     peer_name(channel), channel->name, how);
}

static int error_set_peer_finished(const gdrclient_channel *channel, Error *error) {
    return error_set(error, ERROR_CHANNEL_CLOSED, "Free this end.",
                     "the %s has closed channel '%s'", peer_name(channel), channel->name);
}

/* A count in the header wraps around, and can only be the awaited one or the one before it. */
static int look_at_handovers(const Wait *wait, Error *error) {
    uint32_t count = (uint32_t)wait->count;
    uint32_t done = atomic_load(&wait->handovers->done);
    uint32_t promised = atomic_load(&wait->handovers->promised);
    if (count - done > 1 || count - promised > 1)
        return error_set_bad_header(wait->channel, "count of handovers", error);
    if (done == count)
        return FOUND_READY;
    return promised == count ? FOUND_PROMISE : FOUND_NOTHING;
}

/* Returns a Found. The state is read first, so that whatever the other end handed over before it
 * left is seen. A consumer takes all of that, but a producer has no use for a free slot then. */
static int look(const Wait *wait, Error *error) {
    gdrclient_channel *channel = wait->channel;
    uint32_t state = atomic_load(&peer_end(channel)->state);
    if (state > END_ABANDONED || (state == END_ABSENT && channel->has_seen_peer))
        return error_set_bad_header(channel, "state", error);
    channel->has_seen_peer = state != END_ABSENT;

    int found;
    if (!wait->handovers)
        found = channel->has_seen_peer ? FOUND_READY : FOUND_NOTHING;
    else
        found = wait->count == 0 ? FOUND_READY : look_at_handovers(wait, error);
    bool is_consumer = channel->role == ROLE_CONSUMER;
    if (found < 0 || (is_consumer && found == FOUND_READY))
        return found;
    if (state == END_ABANDONED)
        return error_set_peer_lost(channel, "failed, or let go of it without closing it", error);
    if (state == END_FINISHED && (!is_consumer || found == FOUND_NOTHING))
        return error_set_peer_finished(channel, error);
    return found;
}

/* Returns 1 if the other end has come and is now gone. */
static int is_peer_gone(const gdrclient_channel *channel, Error *error) {
    if (!channel->has_seen_peer)
        return 0;
    if (!fd_has_identity(channel->header_fd, channel->header_identity)) {
        error_format(error, ERROR_SYSTEM, "Leave the library's descriptors open.",
                     "this process has closed the file descriptor of channel '%s'", channel->name);
        error->system_errno = EBADF;
        return error_result(error);
    }
    int r = lifeline_is_held(channel->header_fd, role_opposite(channel->role), error);
    return r < 0 ? r : !r;
}

/* Looks as look() does, and also notices a death. */
static int check_peer(const Wait *wait, Error *error) {
    const gdrclient_channel *channel = wait->channel;
    int is_gone = is_peer_gone(channel, error);
    if (is_gone < 0)
        return is_gone;
    /* The other end may have done more between the last look and its end. */
    int r = look(wait, error);
    if (r < 0 || !is_gone || (r == FOUND_READY && channel->role == ROLE_CONSUMER))
        return r;
    return error_set_peer_lost(channel, "ended without closing it", error);
}

static int error_set_timed_out(const Wait *wait, Error *error) {
    const gdrclient_channel *channel = wait->channel;
    const char *symptom = channel->role == ROLE_CONSUMER ? "the producer has sent no message"
                                                         : "the consumer has released no slot";
    if (!channel->has_seen_peer)
        symptom = "no consumer has opened it";
    else if (wait->found == FOUND_PROMISE)
        symptom = "the other end's stream is still at work on the next slot";
    return error_set(error, ERROR_WAIT_TIMED_OUT, "Call again to go on waiting.",
                     "the wait on channel '%s' timed out: %s", channel->name, symptom);
}

/* Sleeps unless the bell has moved on from `bell`. Returns whether a signal was handled. */
static bool sleep_on_bell(const gdrclient_channel *channel, uint32_t bell, uint64_t microseconds) {
    struct timespec length = {.tv_nsec = (long)microseconds * 1000};
    atomic_store(&own_end(channel)->is_asleep, 1);
    long r = syscall(SYS_futex, &peer_end(channel)->bell, FUTEX_WAIT, bell, &length, NULL, 0);
    atomic_store(&own_end(channel)->is_asleep, 0);
    return r < 0 && errno == EINTR;
}

static int sleep_once(Wait *wait, uint32_t bell, uint64_t now, Error *error) {
    if (now >= wait->ends_at)
        return error_set_timed_out(wait, error);
    uint64_t length = SLEEP_MAX_US;
    if (wait->found == FOUND_PROMISE)
        length = u64_min(u64_max((now - wait->found_at) / POLL_DIVISOR, POLL_MIN_US), POLL_MAX_US);
    if (sleep_on_bell(wait->channel, bell, u64_min(length, wait->ends_at - now))) {
        if (!wait->deadline.check)
            return error_set(error, ERROR_INTERRUPTED, "Call again to go on waiting.",
                             "a signal ended the wait");
        wait->deadline.check_at = 0;
    }
    return deadline_check(&wait->deadline, error);
}

static void relax_cpu(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_begin(Wait *wait, const gdrclient_options *options) {
    wait->found_at = clock_microseconds(CLOCK_MONOTONIC);
    bool has_end = (uint64_t)options->timeout_ms < WIRE_NUMBER_MAX / 1000;
    wait->ends_at = has_end ? wait->found_at + (uint64_t)options->timeout_ms * 1000 : NO_DEADLINE;
    wait->deadline = deadline_start(0);
    deadline_set_check(&wait->deadline, options->cancel_check, options->cancel_context);
}

static int await(Wait *wait, const gdrclient_options *options, Error *error) {
    const gdrclient_channel *channel = wait->channel;
    wait_begin(wait, options);
    for (;;) {
        int r = look(wait, error);
        if (r < 0 || r == FOUND_READY)
            return r < 0 ? r : 0;
        uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
        /* A promise is usually kept soon, so the first one earns a spin of its own. */
        if (r > (int)wait->found) {
            wait->found = FOUND_PROMISE;
            wait->found_at = now;
        }
        if (now < u64_min(wait->found_at + channel->spin_us, wait->ends_at)) {
            relax_cpu();
            continue;
        }
        /* The bell is read before the last look, so that no ring between the two is missed. */
        uint32_t bell = atomic_load(&peer_end(channel)->bell);
        r = channel->marks ? stream_marks_check(channel->marks, error) : 0;
        if (r >= 0)
            r = check_peer(wait, error);
        if (r >= 0 && r <= (int)wait->found)
            r = sleep_once(wait, bell, now, error);
        if (r < 0)
            return r;
    }
}

int peer_await_handover(gdrclient_channel *channel, size_t slot, uint64_t count,
                        const gdrclient_options *options, Error *error) {
    const Handovers *handovers = channel->header->slots[slot].handovers;
    Wait wait = {
        .channel = channel, .handovers = &handovers[role_opposite(channel->role)], .count = count};
    return await(&wait, options, error);
}

int peer_await_consumer(gdrclient_channel *channel, const gdrclient_options *options,
                        Error *error) {
    Wait wait = {.channel = channel};
    int r = await(&wait, options, error);
    if (r >= 0)
        r = check_peer(&wait, error);
    bool has_left =
        r < 0 && (error->code == ERROR_PEER_LOST || error->code == ERROR_CHANNEL_CLOSED);
    if (has_left && atomic_load(&peer_end(channel)->received) == channel->position)
        return 0;
    return r < 0 ? r : 0;
}

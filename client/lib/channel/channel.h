/* A channel carries messages from one producer to one consumer through a ring of slots.
 *
 * The slots are one buffer, in GPU or host memory. The two ends agree on them through a second
 * buffer, the header, which is always in host memory. gdrd only introduces the ends to each other
 * (see pairing.c), and plays no part afterwards.
 *
 * Handovers. A slot passes back and forth: the producer sends it, and the consumer releases it. For
 * each slot, each end counts its handovers twice. The CPU raises `promised` in the call itself, and
 * the caller's stream raises `done` once its earlier work is complete. The other end's CPU waits
 * for `done`. No stream ever waits for the other process: such a wait would have to be released if
 * that process died, and the stream would then run on and report success on unwritten data. Counts
 * for each slot, rather than for the ring, keep the order when handovers use different streams.
 *
 * Trust. Either end can write anywhere in the header. So each keeps its own position and the
 * channel's shape in private memory, reads every shared value once, and checks it before use. */
#pragma once

#include <stdalign.h>

#include "client/lib/channel/lifeline.h"
#include "client/lib/channel/stream_marks.h"
#include "client/lib/options.h"

#define CHANNEL_SLOTS_MAX 1024
#define CACHE_LINE_BYTES 64

/* This is also the number of the end's lifeline. */
typedef enum {
    ROLE_PRODUCER,
    ROLE_CONSUMER
} Role;

typedef enum {
    END_ABSENT, /* the consumer has not come yet */
    END_OPEN,
    END_FINISHED,
    END_ABANDONED, /* it has failed, or was freed without finishing */
} EndState;

typedef struct {
    alignas(CACHE_LINE_BYTES) _Atomic(uint32_t) state;
    _Atomic(uint32_t) bell;      /* a futex, which rises with each promise and change of state */
    _Atomic(uint32_t) is_asleep; /* on the other end's bell */
    _Atomic(uint64_t) received;  /* by the consumer, in messages */
} SharedEnd;

typedef struct {
    alignas(CACHE_LINE_BYTES) _Atomic(uint32_t) promised;
    _Atomic(uint32_t) done;
} Handovers;

typedef struct {
    Handovers handovers[2]; /* by Role */
    _Atomic(uint64_t) size;
    _Atomic(uint64_t) metadata_size;
    char metadata[GDRCLIENT_MESSAGE_METADATA_BYTES];
} SharedSlot;

/* The two ends may have different versions of the library. Any change to this layout or its meaning
 * needs a new CHANNEL_FORMAT in pairing.c. */
typedef struct {
    SharedEnd ends[2]; /* by Role */
    SharedSlot slots[];
} ChannelHeader;

struct gdrclient_channel {
    Role role;
    pid_t pid;
    char name[EXPORT_NAME_BYTES_MAX + 1];
    size_t slot_size;
    size_t slot_count;
    gdrclient_buffer *slots;
    gdrclient_buffer *header_buffer;
    ChannelHeader *header;
    int header_fd;
    FileIdentity header_identity;
    Lifeline *lifeline;
    StreamMarks *marks; /* NULL for slots in host memory */
    unsigned spin_us;

    atomic_bool is_in_call;
    EndState state;
    bool has_seen_peer;
    bool has_failed;
    Error failure;     /* which every later call repeats */
    uint64_t position; /* how many messages this end has sent or received */
    /* For each slot that the caller holds, the count that its handover will write; otherwise 0. */
    uint64_t held[CHANNEL_SLOTS_MAX];
    size_t metadata_size; /* of the last message received */
    char metadata[GDRCLIENT_MESSAGE_METADATA_BYTES];

    /* The producer's means to withdraw its exports, since the channel may outlive the client. */
    gdrclient_options *client_options;
    char header_name[48];
};

static inline Role role_opposite(Role role) {
    return role == ROLE_PRODUCER ? ROLE_CONSUMER : ROLE_PRODUCER;
}

static inline const char *role_name(Role role) {
    return role == ROLE_PRODUCER ? "producer" : "consumer";
}

/* Returns the distance between slots, which start as aligned as memory from cudaMalloc() does. */
static inline size_t slot_stride(size_t slot_size) {
    return allocation_size(slot_size, 256);
}

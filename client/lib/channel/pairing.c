/* How the two ends of a channel find each other through gdrd, and part again.
 *
 * The producer publishes the header under a random name. It then publishes the slots under the
 * channel's name, with metadata that gives their shape and the header's name. Unlike the header,
 * that metadata cannot change. The second publish is exclusive, which refuses a second producer,
 * and the consumer's lifeline refuses a second consumer.
 *
 * A channel serves one pair of ends, and is never mended: a dead process's GPU work may still be
 * running, and nobody knows how far it got with a message. A name can outlast its pair, because
 * gdrd takes a moment to notice a death, or was down when the producer left. A new producer
 * withdraws such a spent channel, and a new consumer waits for the one after it. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>

#include "client/lib/channel/lifeline.h"
#include "client/lib/channel/peer.h"
#include "client/lib/share/import.h"
#include "client/lib/share/lookup.h"
#include "client/lib/share/publish.h"
#include "common/hex.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

#define CHANNEL_MAGIC "gdrd channel"
#define CHANNEL_FORMAT 1
#define HEADER_PREFIX ".channel/"
#define HEADER_ID_BYTES 16
/* This covers a handover on an idle GPU several times over. */
#define SPIN_US 200
/* Freeing a channel waits only this long for gdrd. A name that stays behind does no harm. */
#define WITHDRAW_DEADLINE_MS 1000
/* Creating starts again if a spent channel had the name, but makes only this many attempts. */
#define ATTEMPTS_MAX 8

/* The metadata of a channel's slots. Both ends are on one machine, so they share its byte order. */
typedef struct {
    char magic[16];
    uint64_t format;
    uint64_t slot_size;
    uint64_t slot_count;
    uint8_t header_id[HEADER_ID_BYTES];
} Description;

static void channel_free_indirect(gdrclient_channel **channel) {
    gdrclient_channel_free(*channel);
}

#define AUTO_CHANNEL AUTO(channel_free_indirect) gdrclient_channel

static gdrclient_channel *channel_new(Role role, const char *name) {
    gdrclient_channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->role = role;
    channel->pid = getpid();
    channel->header_fd = -1;
    channel->has_seen_peer = role == ROLE_CONSUMER;
    channel->spin_us = spin_is_allowed() ? SPIN_US : 0;
    snprintf(channel->name, sizeof channel->name, "%s", name);
    return channel;
}

static bool is_shape_valid(uint64_t slot_size, uint64_t slot_count) {
    return slot_count >= 1 && slot_count <= CHANNEL_SLOTS_MAX && slot_size >= 1 &&
           slot_size <= EXPORT_BYTES_MAX;
}

static size_t slots_size(const gdrclient_channel *channel) {
    return slot_stride(channel->slot_size) * channel->slot_count;
}

static size_t header_size(const gdrclient_channel *channel) {
    return sizeof(ChannelHeader) + channel->slot_count * sizeof(SharedSlot);
}

static void adopt_description(gdrclient_channel *channel, const Description *description) {
    char digits[2 * HEADER_ID_BYTES + 1];
    hex_encode(description->header_id, HEADER_ID_BYTES, digits);
    snprintf(channel->header_name, sizeof channel->header_name, HEADER_PREFIX "%s", digits);
    channel->slot_size = description->slot_size;
    channel->slot_count = description->slot_count;
}

static int keep_header_fd(gdrclient_channel *channel, int fd, Error *error) {
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (copy < 0 || file_identity_read(copy, &channel->header_identity) < 0)
        return error_set_errno(error, errno, "duplicate the descriptor of the channel's header");
    channel->header_fd = fd_move(&copy);
    return 0;
}

static int prepare_streams(gdrclient_channel *channel, Error *error) {
    if (channel->slots->kind != &gpu_memory)
        return 0;
    return stream_marks_new(channel->slots, channel->header, header_size(channel),
                            channel->slot_count, &channel->marks, error);
}

static int error_set_no_channel(const gdrclient_channel *channel, Error *error) {
    return error_set(error, ERROR_WRONG_MEMORY_KIND,
                     "Import it as a buffer, or give the channel another name.",
                     "the export '%s' is not a channel", channel->name);
}

static int error_set_spent(const gdrclient_channel *channel, const char *reason, Error *error) {
    return error_set(error, ERROR_PEER_LOST,
                     "Open it with a timeout, to wait until a producer has created it again.",
                     "channel '%s' is spent: %s", channel->name, reason);
}

static int read_description(gdrclient_channel *channel, Lookup *lookup, Error *error) {
    AUTO_BUFFER *unmapped = NULL;
    int r = buffer_new(&host_memory, GDRCLIENT_ROUTE_FD, GDRCLIENT_HOST, &unmapped, error);
    if (r < 0)
        return r;
    r = lookup_describe(lookup, unmapped, error);
    if (r < 0)
        return r;
    Description description = {0};
    if (unmapped->metadata)
        memcpy(&description, unmapped->metadata,
               u64_min(unmapped->metadata_size, sizeof description));
    if (memcmp(description.magic, CHANNEL_MAGIC, sizeof CHANNEL_MAGIC) != 0)
        return error_set_no_channel(channel, error);
    if (description.format != CHANNEL_FORMAT)
        return error_set(error, ERROR_WRONG_MEMORY_KIND, "Upgrade libgdrclient.",
                         "channel '%s' has a format that this library does not know",
                         channel->name);
    if (!is_shape_valid(description.slot_size, description.slot_count))
        return error_set_no_channel(channel, error);
    adopt_description(channel, &description);
    if (field_uint_or(lookup->export, FIELD_SIZE, 0) < slots_size(channel))
        return error_set_no_channel(channel, error);
    return 0;
}

static int map_header(gdrclient_channel *channel, Operation *operation, Error *error) {
    AUTO(lookup_release) Lookup lookup = {0};
    int r = lookup_make(&lookup, operation, channel->header_name, GDRCLIENT_HOST,
                        options_or_defaults(NULL), error);
    if (r < 0 && error->code == ERROR_NO_SUCH_EXPORT)
        return error_set_spent(channel, "its producer has gone", error);
    if (r < 0)
        return r;
    /* Mapping closes the reply's descriptor, which the lifelines need. */
    json_object *chunks = field(reply_parameters(&lookup.reply), FIELD_CHUNKS);
    const int *fd =
        array_length(chunks) == 1
            ? message_find_fd(&lookup.reply, json_object_array_get_idx(chunks, 0), FIELD_FD)
            : NULL;
    if (!fd || field_uint_or(lookup.export, FIELD_OFFSET, 0) != 0 ||
        field_uint_or(lookup.export, FIELD_SIZE, 0) < header_size(channel) ||
        field_is_true(lookup.export, FIELD_READ_ONLY))
        return error_set_no_channel(channel, error);
    r = keep_header_fd(channel, *fd, error);
    if (r < 0)
        return r;
    r = lookup_map(&lookup, GDRCLIENT_ROUTE_FD, &channel->header_buffer, &(DriverRefusal){0},
                   error);
    if (r < 0)
        return r;
    channel->header = gdrclient_buffer_address(channel->header_buffer);
    return 0;
}

/* Looks the channel's name up, and maps its header. It fails with ERROR_PEER_LOST if the producer
 * has gone, and has then still given the generation that it found. */
static int find(gdrclient_channel *channel, Operation *operation, int device,
                const gdrclient_options *options, uint64_t *ret_generation, Error *error) {
    AUTO(lookup_release) Lookup lookup = {0};
    int r = lookup_make(&lookup, operation, channel->name, device, options, error);
    if (r < 0)
        return r;
    *ret_generation = field_uint_or(lookup.export, FIELD_GENERATION, 0);
    r = read_description(channel, &lookup, error);
    if (r < 0)
        return r;
    r = map_header(channel, operation, error);
    if (r < 0)
        return r;
    r = lifeline_is_held(channel->header_fd, ROLE_PRODUCER, error);
    if (r < 0)
        return r;
    return r ? 0 : error_set_spent(channel, "its producer has gone", error);
}

static int take_consumer_s_place(gdrclient_channel *channel, Error *error) {
    int r = lifeline_take(channel->header_fd, ROLE_CONSUMER, &channel->lifeline, error);
    if (r < 0 && error->code != ERROR_NAME_TAKEN)
        return r;
    uint32_t state = atomic_load(&channel->header->ends[ROLE_CONSUMER].state);
    if (r < 0 && state <= END_OPEN)
        return error_set(error, ERROR_NAME_TAKEN, "Give each consumer a channel of its own.",
                         "channel '%s' already has a consumer", channel->name);
    if (state != END_ABSENT)
        return error_set_spent(channel, "its consumer has come and gone", error);
    return 0;
}

static int map_slots(gdrclient_channel *channel, Operation *operation, int device,
                     uint64_t generation, Error *error) {
    int r = import_by_name(operation, channel->name, device, options_or_defaults(NULL),
                           &channel->slots, error);
    if (r < 0 && error->code == ERROR_NO_ROUTE)
        return error_reword(error, ERROR_NO_ROUTE,
                            "Give both ends the same GPU, or create the channel in host memory.",
                            "a channel's slots must be mapped, but %s", error->message);
    bool has_gone = r < 0 ? error->code == ERROR_NO_SUCH_EXPORT
                          : gdrclient_buffer_generation(channel->slots) != generation;
    return has_gone ? error_set_spent(channel, "its producer has gone", error) : r;
}

/* The consumer shows itself last, so that one which fails earlier leaves the channel to the next.
 * `search->newer_than` rises to the generation that was found. */
static int open_once(Operation *operation, const char *name, int device, gdrclient_options *search,
                     gdrclient_channel **ret, Error *error) {
    AUTO_CHANNEL *channel = channel_new(ROLE_CONSUMER, name);
    if (!channel)
        return error_set_no_memory(error);
    int r = find(channel, operation, device, search, &search->newer_than, error);
    if (r < 0)
        return r;
    r = take_consumer_s_place(channel, error);
    if (r < 0)
        return r;
    r = map_slots(channel, operation, device, search->newer_than, error);
    if (r < 0)
        return r;
    r = prepare_streams(channel, error);
    if (r < 0)
        return r;
    peer_tell_state(channel, END_OPEN);
    *ret = MOVE(channel);
    return 0;
}

static int open_channel(Operation *operation, const char *name, int device, int64_t timeout_ms,
                        gdrclient_channel **ret, Error *error) {
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    uint64_t began = now_ms();
    gdrclient_options search = {.timeout_ms = timeout_ms};
    r = open_once(operation, name, device, &search, ret, error);
    while (r < 0 && error->code == ERROR_PEER_LOST && timeout_ms != 0) {
        Error spent = *error;
        int64_t left_ms = timeout_ms - (int64_t)(now_ms() - began);
        if (timeout_ms > 0)
            search.timeout_ms = left_ms > 0 ? left_ms : 1;
        r = open_once(operation, name, device, &search, ret, error);
        if (r < 0 && error->code == ERROR_WAIT_TIMED_OUT)
            return error_set(error, ERROR_WAIT_TIMED_OUT,
                             "Have the producer free its end and create the channel again.",
                             "%s, and no new one came in time", spent.message);
    }
    return r;
}

int gdrclient_channel_open(gdrclient *client, const char *name, int device,
                           const gdrclient_options *options, gdrclient_channel **ret,
                           gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = open_channel(&operation, name, device, options_or_defaults(options)->timeout_ms, ret,
                         &error);
    return error_deliver(r, &error, ret_error);
}

/* Host slots get their pages now, so that the producer pays, and hears if they do not fit. */
static int allocate(gdrclient_channel *channel, Operation *operation, int device,
                    gdrclient_fabric fabric, Error *error) {
    const MemoryKind *kind = device == GDRCLIENT_HOST ? &host_memory : &gpu_memory;
    int r = buffer_allocate(kind, device, slots_size(channel), fabric, &channel->slots, error);
    if (r >= 0 && kind == &host_memory)
        r = host_memory_commit(channel->slots, &operation->deadline, error);
    if (r < 0)
        return r;
    r = buffer_allocate(&host_memory, GDRCLIENT_HOST, header_size(channel), GDRCLIENT_FABRIC_OFF,
                        &channel->header_buffer, error);
    if (r < 0)
        return r;
    channel->header = gdrclient_buffer_address(channel->header_buffer);
    r = keep_header_fd(channel, channel->header_buffer->memfd, error);
    if (r < 0)
        return r;
    r = lifeline_take(channel->header_fd, ROLE_PRODUCER, &channel->lifeline, error);
    if (r < 0)
        return r;
    peer_tell_state(channel, END_OPEN);
    return prepare_streams(channel, error);
}

/* Succeeds if the name may be free now. */
static int withdraw_if_spent(Operation *operation, const char *name, Error *error) {
    AUTO_CHANNEL *found = channel_new(ROLE_CONSUMER, name);
    if (!found)
        return error_set_no_memory(error);
    uint64_t generation = 0;
    int r =
        find(found, operation, GDRCLIENT_ANYWHERE, options_or_defaults(NULL), &generation, error);
    if (r >= 0)
        return error_set(error, ERROR_NAME_TAKEN, "Give each producer a channel of its own.",
                         "channel '%s' already has a producer", name);
    if (error->code == ERROR_PEER_LOST)
        r = withdraw_by_name(operation, name, generation, error);
    if (r >= 0 || error->code == ERROR_NO_SUCH_EXPORT || error->code == ERROR_SUPERSEDED)
        return 0;
    if (error->code == ERROR_WRONG_MEMORY_KIND || error->code == ERROR_NO_DRIVER ||
        error->code == ERROR_NO_SUCH_GPU)
        return error_set(error, ERROR_NAME_TAKEN, "Withdraw that export, or choose another name.",
                         "the name '%s' is in use", name);
    return r;
}

static int publish_both(gdrclient_channel *channel, Operation *operation,
                        const Description *description, Error *error) {
    int r = publish_by_name(operation, channel->header_buffer, channel->header_name,
                            options_or_defaults(NULL), error);
    if (r < 0)
        return r;
    AUTO_TEXT metadata = {0};
    text_append_bytes(&metadata, description, sizeof *description);
    if (metadata.failed)
        return error_set_no_memory(error);
    const gdrclient_options options = {.is_exclusive = true, .metadata = metadata};
    for (int attempts = 1;; attempts++) {
        r = publish_by_name(operation, channel->slots, channel->name, &options, error);
        if (r >= 0 || error->code != ERROR_NAME_TAKEN || attempts == ATTEMPTS_MAX)
            return r;
        r = withdraw_if_spent(operation, channel->name, error);
        if (r < 0)
            return r;
    }
}

static int remember_client(gdrclient_channel *channel, const gdrclient *client, Error *error) {
    const Text *key = &client->key;
    if (gdrclient_options_new(&channel->client_options) < 0 ||
        gdrclient_options_set_socket(channel->client_options, text_string(&client->socket_path)) <
            0 ||
        gdrclient_options_set_key(channel->client_options, key->length > 0 ? key->data : NULL,
                                  key->length) < 0)
        return error_set_no_memory(error);
    channel->client_options->deadline_ms = WITHDRAW_DEADLINE_MS;
    return 0;
}

static int create(Operation *operation, const char *name, int device, size_t slot_size,
                  size_t slot_count, gdrclient_fabric fabric, gdrclient_channel **ret,
                  Error *error) {
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    if (device < GDRCLIENT_HOST)
        return error_set_invalid(error, "device", "Give a CUDA ordinal or GDRCLIENT_HOST.",
                                 "cannot create a channel on device %d", device);
    if (!is_shape_valid(slot_size, slot_count))
        return error_set_invalid(error, "slots", "Give 1 to 1024 slots of at least one byte.",
                                 "a channel cannot have %zu slot%s of %zu bytes", slot_count,
                                 plural(slot_count), slot_size);
    Description description = {CHANNEL_MAGIC, CHANNEL_FORMAT, slot_size, slot_count, {0}};
    if (getrandom(description.header_id, HEADER_ID_BYTES, 0) < 0)
        return error_set_errno(error, errno, "get random bytes");
    AUTO_CHANNEL *channel = channel_new(ROLE_PRODUCER, name);
    if (!channel)
        return error_set_no_memory(error);
    adopt_description(channel, &description);
    r = remember_client(channel, operation->client, error);
    if (r < 0)
        return r;
    r = allocate(channel, operation, device, fabric, error);
    if (r < 0)
        return r;
    r = publish_both(channel, operation, &description, error);
    if (r < 0)
        return r;
    *ret = MOVE(channel);
    return 0;
}

int gdrclient_channel_create(gdrclient *client, const char *name, int device, size_t slot_size,
                             size_t slot_count, const gdrclient_options *options,
                             gdrclient_channel **ret, gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = create(&operation, name, device, slot_size, slot_count,
                   options_or_defaults(options)->fabric, ret, &error);
    return error_deliver(r, &error, ret_error);
}

static void withdraw_both(const gdrclient_channel *channel) {
    gdrclient *client = NULL;
    if (gdrclient_buffer_generation(channel->header_buffer) == 0 ||
        gdrclient_open(channel->client_options, &client, NULL) < 0)
        return;
    Error ignored;
    Operation operation = operation_begin(client, NULL);
    uint64_t generation = gdrclient_buffer_generation(channel->slots);
    if (generation > 0)
        (void)withdraw_by_name(&operation, channel->name, generation, &ignored);
    (void)withdraw_by_name(&operation, channel->header_name, 0, &ignored);
    operation_release_connection(&operation);
    gdrclient_close(client);
}

/* The other end hears of it only after the last handover is complete, so that none is lost. */
static void leave(gdrclient_channel *channel) {
    Error ignored;
    if (channel->marks)
        (void)stream_marks_wait(channel->marks, &ignored);
    if (channel->state == END_OPEN)
        peer_tell_state(channel, END_ABANDONED);
    lifeline_free(MOVE(channel->lifeline));
    if (channel->role == ROLE_PRODUCER)
        withdraw_both(channel);
    stream_marks_free(channel->marks);
}

void gdrclient_channel_free(gdrclient_channel *channel) {
    if (!channel)
        return;
    if (channel->pid == getpid())
        leave(channel);
    lifeline_free(channel->lifeline);
    gdrclient_release(channel->header_buffer);
    fd_close_if_same(&channel->header_fd, channel->header_identity);
    gdrclient_release(channel->slots);
    gdrclient_options_free(channel->client_options);
    free(channel);
}

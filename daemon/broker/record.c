#include "daemon/broker/record.h"

#include <inttypes.h>

#include "common/hex.h"
#include "daemon/store/fd_bundle.h"
#include "proto/formats/record.h"
#include "proto/types/export_rules.h"

#define RECORD_VERSION 1
/* Besides the chunks, a bundle can hold the record, the metadata and the owner's pidfd. */
#define FDS_BESIDE_CHUNKS 3

static void write_fd(Writer *writer, JsonKey key, int fd, FdArray *content) {
    if (fd < 0)
        return;
    writer_uint(writer, key, content->count);
    content->fds[content->count++] = fd;
}

static void write_memory(const Export *export, Writer *writer, FdArray *content) {
    if (export->is_on_gpu)
        writer_string(writer, FIELD_GPU, gpu_uuid_format(&export->memory.gpu).text);
    writer_uint(writer, FIELD_OFFSET, export->offset);
    writer_uint(writer, FIELD_SIZE, export->size);
    writer_string(writer, FIELD_CLUSTER_UUID, export->cluster_uuid);
    writer_uint(writer, FIELD_CLIQUE, export->clique);
    writer_begin_array(writer, FIELD_CHUNKS);
    FOR_EACH (chunk, export->memory.chunks.items, export->memory.chunks.count) {
        writer_begin_object(writer, NO_KEY);
        write_fd(writer, FIELD_FD, chunk->fd, content);
        writer_uint(writer, FIELD_SIZE, chunk->size);
        if (chunk->fabric_handle)
            writer_hex(writer, FIELD_FABRIC, chunk->fabric_handle, FABRIC_HANDLE_BYTES);
        writer_end_object(writer);
    }
    writer_end_array(writer);
    writer_uint(writer, FIELD_METADATA_SIZE, export->metadata_size);
    writer_hex(writer, FIELD_METADATA_HEX, export->metadata.data, export->metadata.length);
    write_fd(writer, FIELD_METADATA_FD, export->metadata_fd, content);
}

/* The name of a cgroup, and therefore that of a space, need not be UTF-8. */
static void write_as_hex(Writer *writer, JsonKey key, const char *string) {
    if (string)
        writer_hex(writer, key, string, strlen(string));
}

static void write_owner(const Owner *owner, Writer *writer, FdArray *content) {
    OwnerRecord recorded = owner_to_record(owner);
    writer_begin_object(writer, FIELD_OWNER);
    writer_uint(writer, FIELD_PID, (uint64_t)recorded.pid);
    writer_uint(writer, FIELD_START_TIME, recorded.start_time);
    write_fd(writer, FIELD_PIDFD, recorded.pidfd, content);
    write_as_hex(writer, FIELD_CGROUP_HEX, recorded.cgroup_folder);
    writer_uint(writer, FIELD_CGROUP_INODE, recorded.cgroup_inode);
    writer_end_object(writer);
}

static void write_record(const Export *export, Writer *writer, FdArray *content) {
    writer_begin_object(writer, NO_KEY);
    writer_uint(writer, FIELD_VERSION, RECORD_VERSION);
    write_as_hex(writer, FIELD_SPACE_HEX, export->space);
    writer_string(writer, FIELD_NAME, export->name);
    writer_uint(writer, FIELD_GENERATION, export->generation);
    writer_uint(writer, FIELD_REQUEST_ID, export->request_id);
    write_memory(export, writer, content);
    export_write_mapping_rules(export, writer);
    writer_bool(writer, FIELD_PERSISTENT, export->is_persistent);
    writer_uint(writer, FIELD_IDLE_LIMIT_MS, export->idle_limit_ms);
    if (export->owner)
        write_owner(export->owner, writer, content);
    writer_begin_object(writer, FIELD_PUBLISHER);
    writer_string(writer, FIELD_WORKLOAD, export->publisher.actor.workload);
    writer_uint(writer, FIELD_UID, export->publisher.actor.uid);
    writer_uint(writer, FIELD_PID, (uint64_t) export->publisher.actor.pid);
    writer_uint(writer, FIELD_AT, export->publisher.at);
    writer_end_object(writer);
    writer_end_object(writer);
}

int record_pack(const Export *export) {
    AUTO_FREE int *fds = calloc(export->memory.chunks.count + FDS_BESIDE_CHUNKS, sizeof(int));
    if (!fds)
        return -ENOMEM;
    FdArray content = {fds, 1};
    AUTO_WRITER writer = {0};
    write_record(export, &writer, &content);
    return fd_bundle_pack_with_record(&writer.text, fds, content.count);
}

static int refuse_record(const char *part, Error *error) {
    return error_set(error, ERROR_BAD_MESSAGE, "Publish the export again.", "its %s is damaged",
                     part);
}

static int *find_fd(FdArray *content, const json_object *object, JsonKey key) {
    uint64_t index = field_uint_or(object, key, 0);
    /* Index 0 is the record itself. */
    if (index == 0 || index >= content->count || content->fds[index] < 0)
        return NULL;
    return &content->fds[index];
}

static int read_memory(const json_object *record, FdArray *content, Export *export, Error *error) {
    ChunkList *chunks = &export->memory.chunks;
    FOR_EACH_JSON (chunk, field(record, FIELD_CHUNKS)) {
        int *fd = find_fd(content, chunk, FIELD_FD);
        if (!fd)
            return refuse_record("list of chunks", error);
        int r = chunk_list_add(chunks, fd, field_uint_or(chunk, FIELD_SIZE, 0),
                               field_string(chunk, FIELD_FABRIC), error);
        if (r < 0)
            return r;
    }
    export->offset = field_uint_or(record, FIELD_OFFSET, 0);
    export->size = field_uint_or(record, FIELD_SIZE, 0);
    if (chunks->count == 0 || export->offset + export->size > chunks->total_size)
        return refuse_record("range", error);
    export->is_on_gpu = field(record, FIELD_GPU);
    if (export->is_on_gpu &&
        gpu_uuid_parse(field_string(record, FIELD_GPU), &export->memory.gpu) < 0)
        return refuse_record("GPU", error);
    const char *cluster = field_string(record, FIELD_CLUSTER_UUID);
    export->clique = (unsigned)field_uint_or(record, FIELD_CLIQUE, 0);
    if (cluster && !(export->cluster_uuid = strdup(cluster)))
        return error_set_no_memory(error);
    return 0;
}

static int read_metadata(const json_object *record, FdArray *content, Export *export,
                         Error *error) {
    int *fd = find_fd(content, record, FIELD_METADATA_FD);
    export->metadata_fd = fd ? fd_move(fd) : -1;
    export->metadata_size = field_uint_or(record, FIELD_METADATA_SIZE, 0);
    if (export->metadata_size > METADATA_BYTES_MAX ||
        hex_decode_string(string_or(field_string(record, FIELD_METADATA_HEX), ""),
                          &export->metadata) < 0 ||
        (!fd && export->metadata.length != export->metadata_size))
        return export->metadata.failed ? error_set_no_memory(error)
                                       : refuse_record("metadata", error);
    return 0;
}

static int read_owner(const json_object *owner, FdArray *content, Owners *owners, Export *export,
                      Error *error) {
    AUTO_TEXT folder = {0};
    if (hex_decode_string(string_or(field_string(owner, FIELD_CGROUP_HEX), ""), &folder) < 0)
        return folder.failed ? error_set_no_memory(error) : refuse_record("owner", error);
    const int *pidfd = find_fd(content, owner, FIELD_PIDFD);
    OwnerRecord recorded = {.pid = (pid_t)field_uint_or(owner, FIELD_PID, 0),
                            .start_time = field_uint_or(owner, FIELD_START_TIME, 0),
                            .pidfd = pidfd ? *pidfd : -1,
                            .cgroup_folder = folder.length > 0 ? text_string(&folder) : NULL,
                            .cgroup_inode = field_uint_or(owner, FIELD_CGROUP_INODE, 0)};
    return owner_from_record(owners, &recorded, &export->owner, error);
}

static int read_names(const json_object *record, Export **ret, Error *error) {
    AUTO_TEXT space = {0};
    const char *name = field_string(record, FIELD_NAME);
    if (hex_decode_string(string_or(field_string(record, FIELD_SPACE_HEX), ""), &space) < 0 ||
        space.length == 0 || export_name_check(name, error) < 0 ||
        field_uint_or(record, FIELD_GENERATION, 0) == 0)
        return space.failed ? error_set_no_memory(error) : refuse_record("name", error);
    const json_object *publisher = field(record, FIELD_PUBLISHER);
    Actor actor = {.workload = field_string(publisher, FIELD_WORKLOAD),
                   .uid = (uid_t)field_uint_or(publisher, FIELD_UID, 0),
                   .pid = (pid_t)field_uint_or(publisher, FIELD_PID, 0)};
    int r = export_new(text_string(&space), name, &actor, ret, error);
    if (r < 0)
        return r;
    (*ret)->publisher.at = field_uint_or(publisher, FIELD_AT, 0);
    (*ret)->generation = field_uint_or(record, FIELD_GENERATION, 0);
    (*ret)->request_id = field_uint_or(record, FIELD_REQUEST_ID, 0);
    (*ret)->is_persistent = field_is_true(record, FIELD_PERSISTENT);
    (*ret)->idle_limit_ms =
        u64_min(field_uint_or(record, FIELD_IDLE_LIMIT_MS, 0), IDLE_LIMIT_MAX_MS);
    return 0;
}

static int record_read(const json_object *record, FdArray *content, Owners *owners, Export **ret,
                       Error *error) {
    uint64_t version = field_uint_or(record, FIELD_VERSION, 0);
    if (version == 0)
        return refuse_record("record", error);
    if (version > RECORD_VERSION)
        return error_set(error, ERROR_REFUSED, "Go back to the newer gdrd.",
                         "it is from a newer gdrd (format %" PRIu64 ")", version);
    AUTO_EXPORT *export = NULL;
    int r = read_names(record, &export, error);
    if (r < 0)
        return r;
    assert(export);
    r = read_memory(record, content, export, error);
    if (r < 0)
        return r;
    r = export_read_mapping_rules(export, record, error);
    if (r < 0)
        return r;
    r = read_metadata(record, content, export, error);
    if (r < 0)
        return r;
    const json_object *owner = field(record, FIELD_OWNER);
    if (owner) {
        r = read_owner(owner, content, owners, export, error);
        if (r < 0)
            return r;
        export->has_lost_owner = !export->owner;
    }
    *ret = MOVE(export);
    return 0;
}

int record_unpack(int bundle, Owners *owners, Export **ret, Error *error) {
    AUTO(fd_array_release) FdArray content = {0};
    AUTO_JSON *record = NULL;
    int r = fd_bundle_peek_with_record(bundle, &content, &record, error);
    if (r < 0)
        return r;
    return record_read(record, &content, owners, ret, error);
}

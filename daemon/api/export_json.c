#include "daemon/api/export_json.h"

static void export_write_fields(const Export *export, Writer *writer) {
    GpuUuidText gpu = gpu_uuid_format(&export->memory.gpu);
    writer_string(writer, FIELD_NAME, export->name);
    writer_uint(writer, FIELD_SIZE, export->size);
    writer_string(writer, FIELD_KIND,
                  export->is_on_gpu ? VALUE_MEMORY_KIND_CUDA : VALUE_MEMORY_KIND_HOST);
    writer_string(writer, FIELD_GPU, export->is_on_gpu ? gpu.text : NULL);
    writer_uint(writer, FIELD_OFFSET, export->offset);
    writer_uint(writer, FIELD_TOTAL_SIZE, export->memory.chunks.total_size);
    writer_uint(writer, FIELD_CHUNK_COUNT, export->memory.chunks.count);
    writer_uint(writer, FIELD_METADATA_SIZE, export->metadata_size);
    writer_uint(writer, FIELD_GENERATION, export->generation);
    writer_bool(writer, FIELD_PERSISTENT, export->is_persistent);
    writer_uint(writer, FIELD_PUBLISHED_AT, export->publisher.at);
    writer_bool(writer, FIELD_FABRIC, export->memory.chunks.fabric_count > 0);
    if (export->cluster_uuid) {
        writer_string(writer, FIELD_CLUSTER_UUID, export->cluster_uuid);
        writer_uint(writer, FIELD_CLIQUE, export->clique);
    }
    export_write_mapping_rules(export, writer);
}

static void write_process(Writer *writer, const Actor *actor) {
    writer_string(writer, FIELD_WORKLOAD, actor->workload);
    writer_uint(writer, FIELD_UID, actor->uid);
    writer_optional_uint(writer, FIELD_PID, actor->pid > 0, (uint64_t)actor->pid);
}

static void export_write_use(Registry *registry, const Export *export, Writer *writer) {
    Census census =
        readerships_take_census(&registry->readers.readerships, export_readership_key(export));
    if (export->idle_limit_ms > 0)
        writer_uint(writer, FIELD_IDLE_LIMIT_MS, export->idle_limit_ms);
    writer_uint(writer, FIELD_READERS, census.count);
    if (export->has_unknown_readers)
        writer_bool(writer, FIELD_UNKNOWN_READERS, true);
    if (census.count == 0) {
        if (export->idle_limit_ms > 0)
            writer_uint(writer, FIELD_EXPIRES_AT, registry_expiry(export));
        return;
    }
    writer_begin_array(writer, FIELD_HELD_BY);
    FOR_EACH (named, census.named, u64_min(census.count, HOLDERS_NAMED)) {
        const Holder *holder = *named;
        writer_begin_object(writer, NO_KEY);
        write_process(writer, &holder->actor);
        writer_optional_uint(writer, FIELD_OWN_PID, holder->own_pid > 0, (uint64_t)holder->own_pid);
        writer_end_object(writer);
    }
    writer_end_array(writer);
}

/* The export keeps the object's beginning, with the fields that never change, for the next time. */
static void export_write_listed(Registry *registry, Export *export, Writer *writer) {
    if (!export->listing) {
        AUTO_WRITER own = {0};
        writer_begin_object(&own, NO_KEY);
        export_write_fields(export, &own);
        export->listing = own.text.failed ? NULL : strdup(text_string(&own.text));
    }
    if (!export->listing) {
        writer->text.failed = true;
        return;
    }
    writer_json(writer, NO_KEY, export->listing);
    export_write_use(registry, export, writer);
    writer_end_object(writer);
}

void reply_with_listing(Call *call, const char *space, const char *prefix) {
    size_t count = 0;
    Export *const *exports = export_index_list(&call_registry(call)->index, space, prefix, &count);
    writer_begin_array(&call->reply, FIELD_EXPORTS);
    FOR_EACH (export, exports, count)
        export_write_listed(call_registry(call), *export, &call->reply);
    writer_end_array(&call->reply);
}

void reply_with_export(Call *call, const Export *export) {
    writer_begin_object(&call->reply, FIELD_EXPORT);
    export_write_fields(export, &call->reply);
    writer_end_object(&call->reply);
}

void reply_with_export_in_use(Call *call, const Export *export) {
    writer_begin_object(&call->reply, FIELD_EXPORT);
    export_write_fields(export, &call->reply);
    export_write_use(call_registry(call), export, &call->reply);
    writer_end_object(&call->reply);
}

size_t export_chunks_in_reply(const Export *export, size_t first) {
    return u64_min(export->memory.chunks.count - first, CHUNKS_PER_MESSAGE);
}

void reply_with_chunks(Call *call, const Export *export, size_t first) {
    Writer *reply = &call->reply;
    size_t count = export_chunks_in_reply(export, first);
    writer_begin_array(reply, FIELD_CHUNKS);
    FOR_EACH (chunk, export->memory.chunks.items + first, count) {
        writer_begin_object(reply, NO_KEY);
        writer_uint(reply, FIELD_FD, call_attach_fd(call, chunk->fd));
        writer_uint(reply, FIELD_SIZE, chunk->size);
        if (chunk->fabric_handle)
            writer_hex(reply, FIELD_FABRIC, chunk->fabric_handle, FABRIC_HANDLE_BYTES);
        writer_end_object(reply);
    }
    writer_end_array(reply);
}

void reply_with_metadata(Call *call, const Export *export) {
    Writer *reply = &call->reply;
    if (export->metadata_size == 0)
        return;
    writer_begin_object(reply, FIELD_METADATA);
    if (export->metadata_fd >= 0)
        writer_uint(reply, FIELD_FD, call_attach_fd(call, export->metadata_fd));
    else
        writer_hex(reply, FIELD_HEX, export->metadata.data, export->metadata.length);
    writer_uint(reply, FIELD_SIZE, export->metadata_size);
    writer_end_object(reply);
}

void space_write_name(Writer *writer, const char *space) {
    AUTO_TEXT shown = {0};
    text_append_bytes(&shown, space, (size_t)space_shown_length(space));
    writer_string(writer, FIELD_SPACE, text_string(&shown));
    writer->text.failed |= shown.failed;
}

static void write_access(Writer *writer, JsonKey key, const Access *access) {
    writer_begin_object(writer, key);
    write_process(writer, &access->actor);
    writer_uint(writer, FIELD_AT, access->at);
    writer_end_object(writer);
}

void export_write_with_owner(const Export *export, Writer *writer) {
    writer_begin_object(writer, NO_KEY);
    export_write_fields(export, writer);
    export_write_use(export->registry, export, writer);
    space_write_name(writer, export->space);
    write_access(writer, FIELD_PUBLISHER, &export->publisher);
    writer_begin_array(writer, FIELD_IMPORTERS);
    FOR_EACH (importer, export->importers, export->importer_count)
        write_access(writer, NO_KEY, importer);
    writer_end_array(writer);
    writer_end_object(writer);
}

#include "client/lib/share/fabric_descriptor.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/hex.h"
#include "common/number.h"

#define FORMAT_NAME "gdrd-fabric-"
#define FORMAT FORMAT_NAME "1"
#define BLANKS " \t\r\n"
#define HANDLE_DIGITS ((size_t)2 * FABRIC_HANDLE_BYTES)

enum {
    PART_FORMAT,
    PART_GPU,
    PART_CLIQUE,
    PART_TOTAL_SIZE,
    PART_OFFSET,
    PART_SIZE,
    PART_HANDLE,
    PART_COUNT,
};

void fabric_descriptor_format(const FabricDescriptor *descriptor,
                              char text[static GDRCLIENT_DESCRIPTOR_BYTES]) {
    char handle[HANDLE_DIGITS + 1];
    hex_encode(descriptor->chunk.fabric_handle, FABRIC_HANDLE_BYTES, handle);
    snprintf(text, GDRCLIENT_DESCRIPTOR_BYTES, FORMAT ":%s:%s:%zu:%" PRIu64 ":%" PRIu64 ":%s",
             gpu_uuid_format(&descriptor->gpu).text, descriptor->clique, descriptor->chunk.size,
             descriptor->offset, descriptor->size, handle);
}

static bool parse_parts(const char *const parts[static PART_COUNT], FabricDescriptor *descriptor) {
    if (!string_equal(parts[PART_FORMAT], FORMAT) ||
        gpu_uuid_parse(parts[PART_GPU], &descriptor->gpu) < 0)
        return false;

    if (strlen(parts[PART_CLIQUE]) >= sizeof descriptor->clique)
        return false;
    snprintf(descriptor->clique, sizeof descriptor->clique, "%s", parts[PART_CLIQUE]);

    uint64_t total = 0;
    if (number_parse(parts[PART_TOTAL_SIZE], 10, &total) < 0 ||
        number_parse(parts[PART_OFFSET], 10, &descriptor->offset) < 0 ||
        number_parse(parts[PART_SIZE], 10, &descriptor->size) < 0)
        return false;
    if (total == 0 || total > EXPORT_BYTES_MAX || descriptor->size > total ||
        descriptor->offset > total - descriptor->size)
        return false;
    descriptor->chunk.size = total;

    return strlen(parts[PART_HANDLE]) == HANDLE_DIGITS &&
           hex_decode(parts[PART_HANDLE], FABRIC_HANDLE_BYTES, descriptor->chunk.fabric_handle) >=
               0;
}

int fabric_descriptor_parse(const char *text, FabricDescriptor *ret, Error *error) {
    char copy[GDRCLIENT_DESCRIPTOR_BYTES];
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, BLANKS);
    bool is_one_word = text[length + strspn(text + length, BLANKS)] == '\0' && length < sizeof copy;
    snprintf(copy, sizeof copy, "%.*s", (int)u64_min(length, sizeof copy - 1), text);
    char *rest = copy;
    const char *parts[PART_COUNT];
    FOR_EACH_ELEMENT (part, parts)
        *part = string_or(strsep(&rest, ":"), "");
    /* A newer format may have any other shape, so its name is looked at first. */
    if (string_after(parts[PART_FORMAT], FORMAT_NAME) && !string_equal(parts[PART_FORMAT], FORMAT))
        return error_set_invalid(error, "descriptor", "Upgrade libgdrclient.",
                                 "the descriptor is in a newer format");

    FabricDescriptor descriptor = {.chunk.fd = -1};
    if (!is_one_word || rest || !parse_parts(parts, &descriptor))
        return error_set_invalid(error, "descriptor",
                                 "Pass on the whole text from gdrclient_buffer_describe().",
                                 "the descriptor is cut short or garbled");
    *ret = descriptor;
    return 0;
}

static int describe(Operation *operation, const gdrclient_buffer *buffer, char *text,
                    Error *error) {
    if (!buffer->is_own || !buffer->gpu.has_fabric)
        return error_set(error, ERROR_NO_FABRIC, "Allocate it with gdrclient_options_set_fabric().",
                         "the buffer has no fabric handle of its own%s%s",
                         buffer->note.length > 0 ? ": " : "", text_string(&buffer->note));
    FabricDescriptor descriptor = {
        .gpu = buffer->gpu.uuid, .offset = buffer->offset, .size = buffer->size};
    int r = buffer->kind->export_chunk(buffer, 0, &descriptor.chunk, error);
    if (r < 0)
        return r;
    fd_close(&descriptor.chunk.fd);
    if (descriptor.chunk.size < buffer->total_size)
        return error_set(error, ERROR_NOT_SHAREABLE,
                         "Describe each chunk by itself, or use gdrclient_alloc().",
                         "a text descriptor holds only one chunk");
    r = access_get_clique(operation, buffer->gpu.uuid_text.text, descriptor.clique, error);
    if (r < 0)
        return r;
    fabric_descriptor_format(&descriptor, text);
    return 0;
}

int gdrclient_buffer_describe_with(gdrclient *client, const gdrclient_buffer *buffer,
                                   const gdrclient_options *options,
                                   char text[GDRCLIENT_DESCRIPTOR_BYTES],
                                   gdrclient_error **ret_error) {
    if (!client || !buffer || !text)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = describe(&operation, buffer, text, &error);
    return error_deliver(r, &error, ret_error);
}

int gdrclient_buffer_describe(gdrclient *client, const gdrclient_buffer *buffer,
                              char text[GDRCLIENT_DESCRIPTOR_BYTES], gdrclient_error **ret_error) {
    return gdrclient_buffer_describe_with(client, buffer, NULL, text, ret_error);
}

/* GPUs on different nodes reach each other only within one clique. */
static int check_clique(Operation *operation, const FabricDescriptor *descriptor, int device,
                        Error *error) {
    const Cuda *cuda = NULL;
    DeviceNames own;
    char clique[CLIQUE_BYTES_MAX];
    int r = cuda_get(&cuda, error);
    if (r < 0)
        return r;
    r = device_get_names(cuda, device, &own, error);
    if (r < 0)
        return r;
    r = access_get_clique(operation, own.uuid.text, clique, error);
    if (r < 0)
        return r;
    bool source_has_none = string_equal(descriptor->clique, NO_CLIQUE);
    if (source_has_none || string_equal(clique, NO_CLIQUE))
        return error_set(error, ERROR_NO_ROUTE, "Move the data by RDMA.",
                         "it is on another node, and %s has no multi-node NVLink",
                         source_has_none ? "that GPU" : "this GPU");
    if (!string_equal(clique, descriptor->clique))
        return error_set(
            error, ERROR_NO_ROUTE, "Run both sides in one NVLink clique, or move the data by RDMA.",
            "it is in the NVLink clique %s, and this GPU in %s", descriptor->clique, clique);
    return 0;
}

static int map_only_chunk(gdrclient_buffer *buffer, const SharedChunk *chunk, Error *error) {
    int r = gpu_memory.reserve(buffer, error);
    if (r < 0)
        return r;
    r = gpu_memory.map_chunk(buffer, chunk, error);
    if (r < 0)
        return r;
    return gpu_memory.finish(buffer, error);
}

static int map(Operation *operation, const FabricDescriptor *descriptor, int device,
               bool is_read_only, gdrclient_buffer **ret, Error *error) {
    RouteFacts facts = {.has_fabric_handle = true};
    int r = access_gather_facts(operation, gpu_uuid_format(&descriptor->gpu).text, &facts, error);
    if (r < 0)
        return r;
    /* Within one node the clique predicts nothing, so there the mapping is simply tried. */
    if (facts.source_is_remote) {
        r = check_clique(operation, descriptor, device, error);
        if (r < 0)
            return r;
    }

    AUTO_BUFFER *buffer = NULL;
    r = buffer_new(&gpu_memory, GDRCLIENT_ROUTE_FABRIC, device, &buffer, error);
    if (r < 0)
        return r;
    buffer->is_read_only = is_read_only;
    buffer->gpu.uuid = descriptor->gpu;
    buffer->total_size = descriptor->chunk.size;
    buffer->offset = descriptor->offset;
    buffer->size = descriptor->size;
    r = map_only_chunk(buffer, &descriptor->chunk, error);
    if (r < 0) {
        route_explain(GDRCLIENT_ROUTE_FABRIC, &facts, buffer->gpu.refusal, error);
        return error_result(error);
    }
    *ret = MOVE(buffer);
    return 0;
}

static int import(Operation *operation, const char *text, int device, bool is_read_only,
                  gdrclient_buffer **ret, Error *error) {
    FabricDescriptor descriptor;
    int r = fabric_descriptor_parse(text, &descriptor, error);
    if (r < 0)
        return r;
    if (device == GDRCLIENT_HOST)
        return error_set(error, ERROR_WRONG_MEMORY_KIND, "Import it with GDRCLIENT_ANYWHERE.",
                         "a descriptor names GPU memory, which cannot be mapped as host memory");
    if (device == GDRCLIENT_ANYWHERE) {
        const Cuda *cuda = NULL;
        r = cuda_get(&cuda, error);
        if (r < 0)
            return r;
        device = route_choose_device(device, device_find(cuda, &descriptor.gpu));
    }
    r = map(operation, &descriptor, device, is_read_only, ret, error);
    if (r < 0 && error->code == ERROR_NO_ROUTE)
        return error_set(error, ERROR_NO_ROUTE, error->remedy,
                         "no route leads to the buffer on %s: %s",
                         gpu_uuid_format(&descriptor.gpu).text, error->message);
    return r;
}

int gdrclient_import_descriptor(gdrclient *client, const char *text, int device,
                                const gdrclient_options *options, gdrclient_buffer **ret,
                                gdrclient_error **ret_error) {
    if (!client || !text || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r =
        import(&operation, text, device, options_or_defaults(options)->is_read_only, ret, &error);
    return error_deliver(r, &error, ret_error);
}

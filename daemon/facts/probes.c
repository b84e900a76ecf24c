/* probes.json: what the drivers' libraries answered. */
#include "daemon/facts/readers.h"
#include "proto/snapshot_format.h"

Truth probe_truth(const json_object *object, const char *key) {
    json_object *value = field(object, key);
    if (!json_object_is_type(value, json_type_boolean))
        return TRUTH_UNKNOWN;
    return truth_from_bool(json_object_get_boolean(value));
}

const char *probe_string(NodeFacts *node, const json_object *object, const char *key) {
    return arena_string(&node->arena, field_string(object, key));
}

static void read_libraries(NodeFacts *node, const json_object *libraries) {
    static const char *const names[LIBRARY_COUNT] = {"cuda", "nvml", "verbs"};
    for (size_t i = 0; i < LIBRARY_COUNT; i++) {
        const json_object *library = field(libraries, names[i]);
        node->libraries[i] = (LibraryFacts){.problem = probe_string(node, library, "problem"),
                                            .remedy = probe_string(node, library, "remedy"),
                                            .is_fault = field_is_true(library, "fault")};
    }
}

json_object *probes_read(NodeFacts *node, const Entry *root) {
    const Entry *file = entry_find(root, SNAPSHOT_PROBES_FILE);
    if (!file)
        return NULL;
    if (file->kind != ENTRY_FILE) {
        node->probes_problem = SNAPSHOT_PROBES_FILE " cannot be read as a file";
        return NULL;
    }
    const char *content = string_or(file->data, "");
    const char *start = string_or(string_after(content, UTF8_BYTE_ORDER_MARK), content);
    const char *problem = NULL;
    AUTO_JSON *probes = object_parse_once(start, file->size - (size_t)(start - content), &problem);
    if (!probes) {
        node->probes_problem =
            arena_printf(&node->arena, SNAPSHOT_PROBES_FILE " is not valid JSON: %s", problem);
        return NULL;
    }
    if (field_uint_or(probes, "version", SNAPSHOT_FORMAT_VERSION) > SNAPSHOT_FORMAT_VERSION) {
        node->probes_problem = SNAPSHOT_PROBES_FILE " is in the format of a newer gdrd";
        return NULL;
    }
    read_libraries(node, field(probes, "libraries"));
    return MOVE(probes);
}

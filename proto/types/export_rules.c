#include "proto/types/export_rules.h"

#include "common/utf8.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/wire_limits.h"

static int check_label(const char *label, const char *parameter, Error *error) {
    static const char remedy[] = "Use 1 to 255 bytes of UTF-8 without control characters.";
    size_t size = label ? strlen(label) : 0;
    if (size == 0 || size > EXPORT_NAME_BYTES_MAX)
        return error_set_invalid(error, parameter, remedy, "the export's %s has %zu bytes",
                                 parameter, size);
    for (size_t at = 0; at < size;) {
        uint32_t code = 0;
        size_t length = utf8_decode(label + at, size - at, &code);
        if (length == 0 || character_is_control(code))
            return error_set_invalid(error, parameter, remedy,
                                     "byte %zu of the export's %s is not printable text", at + 1,
                                     parameter);
        at += length;
    }
    return 0;
}

int export_name_check(const char *name, Error *error) {
    return check_label(name, FIELD_NAME.name, error);
}

int export_layout_check(const char *layout, Error *error) {
    return layout ? check_label(layout, FIELD_LAYOUT.name, error) : 0;
}

int export_refuse_write(const char *name, Error *error) {
    return error_set(error, ERROR_READ_ONLY, "Publish the new bytes under that name instead.",
                     "'%s' was published read-only", name);
}

int export_prefix_check(const char *prefix, Error *error) {
    if (prefix[0] == '\0' || export_name_check(prefix, error) == 0)
        return 0;
    return error_set_invalid(error, FIELD_PREFIX.name, error->remedy,
                             "no name can begin with that prefix: %s", error->message);
}

int key_size_check(size_t size, const char *origin, Error *error) {
    if (size >= KEY_BYTES_MIN && size <= KEY_BYTES_MAX)
        return 0;
    return error_set(error, ERROR_BAD_KEY,
                     "Make a key with 'gdrctl keygen', or give none to use this workload's own "
                     "space.",
                     "the key in %s has %zu byte%s; a key needs %d to %d", origin, size,
                     plural(size), KEY_BYTES_MIN, KEY_BYTES_MAX);
}

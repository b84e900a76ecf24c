/* Exports and who holds them, as `status`, `doctor` and `ls` show them. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "client/gdrctl/print/report.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.admin.h"
#include "proto/io.gdrd.broker.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/relay_queue.h"

#define CONTAINER_ID_SHOWN 12
#define IMPORTERS_SHOWN 3
#define WORKLOADS_SHOWN 5
#define LABEL_COLUMNS 15

const char *shorten_space(Arena *arena, const char *space) {
    const char *id = string_after(space, "container:");
    if (!id)
        return space;
    return arena_printf(arena, "container:%.*s%s", CONTAINER_ID_SHOWN, id,
                        string_or(strchr(id, '@'), ""));
}

static const char *format_duration(Arena *arena, uint64_t seconds) {
    if (seconds < 120)
        return arena_printf(arena, "%" PRIu64 " s", seconds);
    if (seconds < 7200)
        return arena_printf(arena, "%" PRIu64 " min", seconds / 60);
    uint64_t days = seconds / 86400;
    if (days < 4)
        return arena_printf(arena, "%" PRIu64 " h", seconds / 3600);
    if (days < 1000)
        return arena_printf(arena, "%" PRIu64 " days", days);
    return arena_printf(arena, "%" PRIu64 " years", days / 365);
}

const char *format_age(Arena *arena, uint64_t at) {
    uint64_t now = (uint64_t)time(NULL);
    return format_duration(arena, now - u64_min(at, now));
}

static const char *name_process(Arena *arena, const json_object *process) {
    const char *workload = shorten_space(arena, field_string(process, FIELD_WORKLOAD));
    uint64_t pid = field_uint_or(process, FIELD_PID, 0);
    return arena_printf(arena, "%s%s", string_or(workload, "an unknown workload"),
                        pid > 0 ? arena_printf(arena, ", pid %" PRIu64, pid) : "");
}

/* `process` is one that published or imported an export. */
static const char *describe_process(Arena *arena, const json_object *process) {
    return arena_printf(arena, "%s, %s ago", name_process(arena, process),
                        format_age(arena, field_uint_or(process, FIELD_AT, 0)));
}

/* A gdrd of 0.1.0 tells nothing of readers or expiry. */
static const char *readers_of(Arena *arena, const json_object *export) {
    uint64_t count = field_uint_or(export, FIELD_READERS, 0);
    if (field(export, FIELD_READERS) && !field_is_true(export, FIELD_UNKNOWN_READERS))
        return arena_printf(arena, "%" PRIu64, count);
    return count > 0 ? arena_printf(arena, "%" PRIu64 " or more", count) : "unknown";
}

static const char *expiry_of(Arena *arena, const json_object *export) {
    uint64_t now = (uint64_t)time(NULL);
    uint64_t at;
    uint64_t limit_ms;
    if (field_uint(export, FIELD_EXPIRES_AT, &at))
        return arena_printf(arena, "in %s", format_duration(arena, at - u64_min(now, at)));
    if (field_uint(export, FIELD_IDLE_LIMIT_MS, &limit_ms))
        return arena_printf(arena, "%s after use", format_duration(arena, (limit_ms + 999) / 1000));
    if (!field_is_true(export, FIELD_PERSISTENT))
        return "with its process";
    return field(export, FIELD_READERS) ? "with its workload" : "unknown";
}

static const char *memory_of(const json_object *export) {
    return string_or(field_string(export, FIELD_GPU), "host");
}

static const char *access_of(const json_object *export) {
    return field_is_true(export, FIELD_READ_ONLY) ? "read-only" : "writable";
}

static const char *lifetime_of(const json_object *export) {
    return field_is_true(export, FIELD_PERSISTENT) ? "persistent" : "process";
}

static void print_relay(Arena *arena, const json_object *relay) {
    if (!relay)
        return;
    uint64_t silent_seconds = field_uint_or(relay, FIELD_SILENT_SECONDS, 0);
    if (silent_seconds > 0) {
        print_wrapped(
            arena_printf(arena, RELAY_SILENCE_PROBLEM ". " RELAY_SILENCE_REMEDY, silent_seconds));
        return;
    }
    size_t count = field_uint_or(relay, FIELD_RANKS, 0);
    print_wrapped(
        arena_printf(arena, "The relay serves %zu rank%s of NCCL.", count, plural(count)));
    FOR_EACH_JSON (route, field(relay, FIELD_ROUTES))
        print_wrapped(arena_printf(arena, "It sends from %.12s to %.12s %s, because %s.",
                                   string_or(field_string(route, FIELD_FROM), "?"),
                                   string_or(field_string(route, FIELD_TO), "?"),
                                   relay_path_phrase(field_string(route, FIELD_PATH)),
                                   string_or(field_string(route, FIELD_REASON), "?")));
}

void report_service(Arena *arena, json_object *node) {
    json_object *exports = field(node, FIELD_EXPORTS);
    const char *problem = field_string(node, FIELD_EXPORTS_PROBLEM);
    if (exports) {
        size_t count = array_length(exports);
        uint64_t bytes = 0;
        FOR_EACH_JSON (export, exports)
            bytes += field_uint_or(export, FIELD_SIZE, 0);
        print_wrapped(arena_printf(arena, "%zu export%s (%s) in the space %s.", count,
                                   plural(count), format_size(arena, bytes),
                                   string_or(field_string(node, FIELD_SPACE), "?")));
    } else if (problem) {
        print_wrapped(problem);
    }
    print_relay(arena, field_object(field(node, FIELD_SERVICE), FIELD_RELAY));
    FOR_EACH_JSON (note, field(field(node, FIELD_SERVICE), FIELD_NOTES))
        print_wrapped(string_or(value_string(note), ""));
}

static const char *format_amount(Arena *arena, const char *limit, uint64_t amount) {
    if (strstr(limit, "Bytes"))
        return format_size(arena, amount);
    return arena_printf(arena, "%" PRIu64, amount);
}

static void add_count(Table *table, const json_object *uses, const char *limit) {
    table_add(table,
              arena_printf(table->arena, "%" PRIu64, field_uint_or(uses, map_key(limit), 0)));
}

static void print_busy_limit(Arena *arena, const json_object *busy) {
    const char *limit = string_or(field_string(busy, FIELD_LIMIT), "?");
    print_wrapped(
        arena_printf(arena, "%s: %s of %s are in use, and %s has %s.", limit,
                     format_amount(arena, limit, field_uint_or(busy, FIELD_USED, 0)),
                     format_amount(arena, limit, field_uint_or(busy, FIELD_MOST, 0)),
                     string_or(shorten_space(arena, field_string(busy, FIELD_WORKLOAD)), "?"),
                     format_amount(arena, limit, field_uint_or(busy, FIELD_USED_BY_WORKLOAD, 0))));
}

void report_workloads(Arena *arena, json_object *node) {
    json_object *workloads = field(node, FIELD_WORKLOADS);
    Table table = TABLE_WITH_HEADER(arena, "Workload", "Connections", "Exports", "Persistent",
                                    "On GPUs", "On the host");
    FOR_EACH_JSON (holder, workloads) {
        if (table_row_count(&table) == WORKLOADS_SHOWN)
            break;
        const json_object *held = field(holder, FIELD_HELD);
        table_add(&table, shorten_space(arena, field_string(holder, FIELD_WORKLOAD)));
        add_count(&table, held, "Connections");
        add_count(&table, held, "Exports");
        add_count(&table, field(holder, FIELD_PERSISTENT), "Exports");
        table_add(&table, format_size(arena, field_uint_or(holder, FIELD_GPU_BYTES, 0)));
        table_add(&table, format_size(arena, field_uint_or(holder, FIELD_HOST_BYTES, 0)));
    }
    size_t count = array_length(workloads);
    if (count > 0) {
        putchar('\n');
        table_print(&table);
    }
    if (count > WORKLOADS_SHOWN)
        printf("These are the largest of %zu workloads; --json lists them all.\n", count);
    FOR_EACH_JSON (busy, field(node, FIELD_BUSY_LIMITS))
        print_busy_limit(arena, busy);
}

void report_space(Arena *arena, json_object *reply) {
    if (array_length(field(reply, FIELD_EXPORTS)) == 0) {
        const char *space = shorten_space(arena, field_string(reply, FIELD_SPACE));
        print_wrapped(arena_printf(arena, "No exports in the space %s.", string_or(space, "?")));
        return;
    }
    /* The table is wide, so it has a column for the access only if that is worth showing. */
    bool has_access = false;
    FOR_EACH_JSON (export, field(reply, FIELD_EXPORTS))
        has_access |= field_is_true(export, FIELD_READ_ONLY);
    Table table = has_access ? TABLE_WITH_HEADER(arena, "Name", "Size", "Memory", "Access",
                                                 "Lifetime", "Readers", "Expires")
                             : TABLE_WITH_HEADER(arena, "Name", "Size", "Memory", "Lifetime",
                                                 "Readers", "Expires");
    FOR_EACH_JSON (export, field(reply, FIELD_EXPORTS)) {
        table_add(&table, field_string(export, FIELD_NAME));
        table_add(&table, format_size(arena, field_uint_or(export, FIELD_SIZE, 0)));
        table_add(&table, memory_of(export));
        if (has_access)
            table_add(&table, access_of(export));
        table_add(&table, lifetime_of(export));
        table_add(&table, readers_of(arena, export));
        table_add(&table, expiry_of(arena, export));
    }
    table_print(&table);
}

static void print_export(Arena *arena, const json_object *export) {
    print_labelled(
        STYLE_PLAIN, "", 2,
        arena_printf(arena, "%s: %s, %s, in the space %s%s",
                     string_or(field_string(export, FIELD_NAME), "?"),
                     format_size(arena, field_uint_or(export, FIELD_TOTAL_SIZE, 0)),
                     lifetime_of(export),
                     string_or(shorten_space(arena, field_string(export, FIELD_SPACE)), "?"),
                     field_is_true(export, FIELD_FABRIC) ? ", with a fabric handle" : ""));
    print_labelled(STYLE_DIM, "    published", LABEL_COLUMNS,
                   describe_process(arena, field(export, FIELD_PUBLISHER)));
    size_t count = 0;
    FOR_EACH_JSON (importer, field(export, FIELD_IMPORTERS))
        if (count++ < IMPORTERS_SHOWN)
            print_labelled(STYLE_DIM, count == 1 ? "    imported" : "", LABEL_COLUMNS,
                           describe_process(arena, importer));
    print_labelled(STYLE_DIM, "    access", LABEL_COLUMNS, access_of(export));
    if (field_string(export, FIELD_LAYOUT))
        print_labelled(STYLE_DIM, "    layout", LABEL_COLUMNS, field_string(export, FIELD_LAYOUT));
    print_labelled(STYLE_DIM, "    readers", LABEL_COLUMNS, readers_of(arena, export));
    FOR_EACH_JSON (reader, field(export, FIELD_HELD_BY))
        print_labelled(STYLE_DIM, "", LABEL_COLUMNS, name_process(arena, reader));
    print_labelled(STYLE_DIM, "    expires", LABEL_COLUMNS, expiry_of(arena, export));
}

/* Prints the exports on one GPU, or in host memory, under their total size. That counts whole
 * chunks, so that it can be compared with the memory that nvidia-smi shows with no owner. */
static void print_exports_in(Arena *arena, json_object *exports, const char *memory) {
    uint64_t bytes = 0;
    FOR_EACH_JSON (export, exports)
        if (string_equal(memory, memory_of(export)))
            bytes += field_uint_or(export, FIELD_TOTAL_SIZE, 0);
    print_heading(arena_printf(arena, "%s: %s", memory, format_size(arena, bytes)));
    FOR_EACH_JSON (export, exports)
        if (string_equal(memory, memory_of(export)))
            print_export(arena, export);
}

void report_all_exports(Arena *arena, json_object *reply) {
    json_object *exports = field(reply, FIELD_EXPORTS);
    if (array_length(exports) == 0)
        puts("No exports.");
    const char **printed = NULL;
    size_t printed_count = 0;
    FOR_EACH_JSON (export, exports) {
        const char *memory = memory_of(export);
        bool is_printed = false;
        FOR_EACH (known, printed, printed_count)
            is_printed |= string_equal(*known, memory);
        if (is_printed)
            continue;
        *ARENA_APPEND(arena, printed, printed_count) = memory;
        print_exports_in(arena, exports, memory);
    }
}

/* The processes that share through libgdrshare.so, as `ls` and `status` show them. */
#include <inttypes.h>
#include <stdio.h>

#include "client/gdrctl/print/report.h"
#include "proto/io.gdrd.admin.h"
#include "proto/io.gdrd.broker.h"

/* Only the operator is told whose process it is. */
static const char *describe_exporter(Arena *arena, const json_object *exporter) {
    const char *name = string_or(field_string(exporter, FIELD_NAME), "?");
    const char *workload = shorten_space(arena, field_string(exporter, FIELD_WORKLOAD));
    uint64_t pid = field_uint_or(exporter, FIELD_PID, 0);
    if (!workload)
        return name;
    return arena_printf(arena, "%s (%s%s)", name, workload,
                        pid > 0 ? arena_printf(arena, ", pid %" PRIu64, pid) : "");
}

void report_pending_events(Arena *arena, json_object *reply) {
    FOR_EACH_JSON (exporter, field(reply, FIELD_IPC_EXPORTERS)) {
        uint64_t count = field_uint_or(exporter, FIELD_PENDING_EVENTS, 0);
        if (count == 0)
            continue;
        print_wrapped(arena_printf(
            arena,
            "%s ended %s ago with %" PRIu64 " CUDA event%s pending. A process that waits for one "
            "will hang, and the data behind it may be incomplete. Restart the processes that "
            "imported from it.",
            describe_exporter(arena, exporter),
            format_age(arena, field_uint_or(exporter, FIELD_ENDED_AT, 0)), count, plural(count)));
    }
}

static void add_number(Table *table, const json_object *exporter, JsonKey key) {
    table_add(table, arena_printf(table->arena, "%" PRIu64, field_uint_or(exporter, key, 0)));
}

void report_ipc_exporters(Arena *arena, json_object *reply) {
    Table table = TABLE_WITH_HEADER(arena, "Process that shares by CUDA IPC", "Files", "Segments");
    FOR_EACH_JSON (exporter, field(reply, FIELD_IPC_EXPORTERS)) {
        if (field(exporter, FIELD_ENDED_AT))
            continue;
        table_add(&table, describe_exporter(arena, exporter));
        add_number(&table, exporter, FIELD_SHM_FILES);
        add_number(&table, exporter, FIELD_SEGMENTS);
    }
    if (table_row_count(&table) > 0) {
        putchar('\n');
        table_print(&table);
    }
    report_pending_events(arena, reply);
}

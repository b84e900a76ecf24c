/* io.gdrd.admin */
#include "daemon/server/dispatch.h"
#include "daemon/server/export_json.h"
#include "daemon/server/scan_call.h"
#include "proto/interface_texts.h"

static void write_owned_export(const Export *export, Writer *writer) {
    writer_begin_object(writer, NULL);
    export_write_fields(export, writer);
    space_write_name(writer, export->space);
    writer_begin_object(writer, "publisher");
    writer_string(writer, "workload", export->publisher.workload);
    writer_uint(writer, "uid", export->publisher.uid);
    writer_optional_uint(writer, "pid", export->publisher.pid > 0,
                         (uint64_t) export->publisher.pid);
    writer_end_object(writer);
    writer_end_object(writer);
}

static int list_exports(Call *call, Error *error) {
    AUTO_FREE Export **exports = NULL;
    size_t count = 0;
    int r = registry_list(&call->server->registry, NULL, &exports, &count, error);
    if (r < 0)
        return r;
    writer_begin_array(&call->reply, "exports");
    FOR_EACH (export, exports, count)
        write_owned_export(*export, &call->reply);
    writer_end_array(&call->reply);
    return 0;
}

static int rescan(Call *call, Error *error) {
    return call_after_scan(call, true, NULL, error);
}

static const VarlinkMethod methods[] = {
    {"ListExports", list_exports, {{0}}},
    {"Rescan", rescan, {{0}}},
};

const Interface admin_interface = {.name = "io.gdrd.admin",
                                   .description = io_gdrd_admin,
                                   .methods = methods,
                                   .method_count = ARRAY_LENGTH(methods),
                                   .is_for_operators = true};

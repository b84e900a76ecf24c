/* status, topo, doctor and rescan. */
#include <stdio.h>

#include "client/gdrctl/report.h"
#include "client/gdrctl/session.h"

static int ask_about_node(Session *session, const Invocation *invocation, json_object **ret,
                          Error *error) {
    int r = session_open_for_node(session, invocation, error);
    if (r == 0)
        r = session_ask(session, "io.gdrd.node.GetTopology", ret, error);
    if (r == 0)
        r = session_ask(session, "io.gdrd.node.Diagnose", ret, error);
    return r;
}

static int exit_status_of_findings(json_object *node) {
    return count_findings(node, "error") > 0 ? EXIT_NO : EXIT_YES;
}

static const char *describe_exports(Arena *arena, json_object *node) {
    size_t count = array_length(field(node, "exports"));
    uint64_t bytes = 0;
    FOR_EACH_JSON (export, field(node, "exports"))
        bytes += field_uint_or(export, "size", 0);
    return arena_printf(arena, "%zu export%s (%s) in the space %s.", count, plural(count),
                        format_size(arena, bytes), string_or(field_string(node, "space"), "?"));
}

int command_status(const Invocation *invocation, Error *error) {
    AUTO_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    /* The node's state is worth showing even if the caller's space cannot be. */
    AUTO_ARENA arena = {0};
    const char *exports = NULL;
    json_object_object_add(node, "exports", NULL);
    if (!session.private_daemon && session_list_exports(&session, &node, error) == 0) {
        exports = describe_exports(&arena, node);
    } else if (!session.private_daemon) {
        exports =
            arena_printf(&arena, "Exports are unknown: %s. %s", error->message, error->remedy);
        json_object_object_add(node, "exports_problem", json_object_new_string(exports));
    }

    if (invocation->options[OPTION_JSON]) {
        print_json(node);
        return exit_status_of_findings(node);
    }
    report_host(&arena, node);
    report_gpus(&arena, node);
    report_port_groups(&arena, node);
    report_assignment(&arena, node);
    report_finding_summaries(&arena, node);
    if (exports)
        print_labelled(STYLE_PLAIN, "", 0, exports);
    return exit_status_of_findings(node);
}

int command_topo(const Invocation *invocation, Error *error) {
    AUTO_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON]) {
        json_object_object_del(node, "findings");
        print_json(node);
        return EXIT_YES;
    }
    AUTO_ARENA arena = {0};
    report_host(&arena, node);
    report_gpus(&arena, node);
    report_ports(&arena, node);
    report_path_matrix(&arena, node);
    report_assignment(&arena, node);
    report_verdicts(&arena, node);
    return EXIT_YES;
}

int command_doctor(const Invocation *invocation, Error *error) {
    AUTO_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON]) {
        json_object_object_del(node, "gpus");
        json_object_object_del(node, "nics");
        print_json(node);
        return exit_status_of_findings(node);
    }
    AUTO_ARENA arena = {0};
    report_host(&arena, node);
    report_assignment(&arena, node);
    report_findings(&arena, node);
    return exit_status_of_findings(node);
}

int command_rescan(const Invocation *invocation, Error *error) {
    AUTO_SESSION session = {0};
    AUTO_JSON *answer = NULL;
    int r = session_open(&session, invocation, SOCKET_OPERATOR, error);
    if (r == 0)
        r = session_ask(&session, "io.gdrd.admin.Rescan", &answer, error);
    if (r == 0 && invocation->options[OPTION_JSON])
        print_json(answer);
    return r;
}

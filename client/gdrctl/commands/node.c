/* status, topo, doctor, check and baseline print different selections from gdrd's account of the
 * node. */
#include <stdio.h>

#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/commands/fail_on.h"
#include "client/gdrctl/own_view.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/report.h"
#include "client/gdrctl/varlink_session.h"
#include "common/program/log.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.admin.h"
#include "proto/io.gdrd.node.h"

/* Prints `node` in the form that the options ask for, and returns the exit status. `sections`,
 * which ends with NULL, makes up the form for people. */
static int print_report(const Invocation *invocation, ReportSection *const *sections,
                        json_object *node) {
    AUTO_ARENA arena = {0};
    if (invocation->options[OPTION_JSON]) {
        print_json(node);
    } else if (invocation->options[OPTION_BRIEF]) {
        FOR_EACH_JSON (finding, field(node, FIELD_FINDINGS))
            if (fail_on_matches(invocation, finding))
                report_finding_line(&arena, finding);
    } else {
        for (; *sections; sections++)
            (*sections)(&arena, node);
    }
    return fail_on_status(invocation, node);
}

/* Opens the session, and collects the replies of GetTopology and Diagnose in one object. */
static int ask_about_node(VarlinkSession *session, const Invocation *invocation, json_object **node,
                          Error *error) {
    int r = varlink_session_open_report(session, invocation, error);
    if (r < 0)
        return r;
    r = varlink_session_ask(session, METHOD_NODE_GET_TOPOLOGY, node, error);
    if (r < 0)
        return r;
    return varlink_session_ask(session, METHOD_NODE_DIAGNOSE, node, error);
}

/* Adds the fields of a Status in gdrctl.varlink. */
static int add_service(VarlinkSession *session, json_object *node, Error *error) {
    if (session->private_daemon) {
        field_set(node, FIELD_EXPORTS, NULL);
        field_set(node, FIELD_SPACE, NULL);
        field_set(node, FIELD_SERVICE, NULL);
        return 0;
    }
    int r = varlink_session_ask(session, METHOD_NODE_GET_SERVICE, &node, error);
    if (r < 0)
        return r;

    /* The node's state is worth showing even if the caller's space cannot be listed. */
    field_set(node, FIELD_EXPORTS, NULL);
    field_set(node, FIELD_SPACE, NULL);
    Error problem;
    if (varlink_session_list_exports(session, &node, &problem) < 0) {
        AUTO_ARENA arena = {0};
        field_set_string(
            node, FIELD_EXPORTS_PROBLEM,
            arena_printf(&arena, "Exports are unknown: %s. %s", problem.message, problem.remedy));
    }
    return 0;
}

/* Only an operator may see who holds what. The report is still worth showing without it, as when
 * gdrd is from before 0.2.0. */
static void add_workloads(VarlinkSession *session, json_object *node) {
    Error ignored;
    if (session->role == SOCKET_OPERATOR || session->private_daemon)
        (void)varlink_session_ask(session, METHOD_ADMIN_LIST_WORKLOADS, &node, &ignored);
}

int command_status(const Invocation *invocation, Error *error) {
    static ReportSection *const sections[] = {
        report_host,           report_gpu_models,        report_gpus_briefly,
        report_port_groups,    report_finding_summaries, report_service,
        report_pending_events, report_workloads,         NULL};
    AUTO_VARLINK_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    r = add_service(&session, node, error);
    if (r < 0)
        return r;
    add_workloads(&session, node);
    return print_report(invocation, sections, node);
}

/* Splits each HOST=GUEST of --map. gdrd checks the addresses. */
static void write_renames(Writer *request, const WordList *pairs) {
    AUTO_ARENA arena = {0};
    writer_begin_object(request, FIELD_RENAMES);
    FOR_EACH (pair, pairs->items, pairs->count) {
        char *guest = arena_string(&arena, *pair);
        const char *host = strsep(&guest, "=");
        writer_string(request, map_key(host), string_or(guest, ""));
    }
    writer_end_object(request);
}

/* Prints the file that gdrd sends under `key`. */
static int print_file(const Invocation *invocation, Writer *request, JsonKey key, Error *error) {
    AUTO_JSON *reply = NULL;
    int r = varlink_call_node(invocation, request, &reply, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON])
        print_json(reply);
    else
        fputs(string_or(field_string(reply, key), ""), stdout);
    return EXIT_YES;
}

static int print_nccl_topology(const Invocation *invocation, Error *error) {
    AUTO_WRITER request = {0};
    writer_begin_call(&request, METHOD_NODE_GET_NCCL_TOPOLOGY, false);
    write_renames(&request, &invocation->lists[OPTION_MAP]);
    return print_file(invocation, &request, FIELD_XML, error);
}

int command_baseline(const Invocation *invocation, Error *error) {
    AUTO_WRITER request = {0};
    writer_begin_call(&request, METHOD_NODE_GET_BASELINE, false);
    int r = print_file(invocation, &request, FIELD_CONFIG, error);
    if (r >= 0 || error->code != ERROR_INVALID_ARGUMENT || !string_equal(error->parameter, "node"))
        return r;
    /* A faulty node is a negative answer, and no mistake of the caller's. */
    log_error(error);
    if (invocation->options[OPTION_JSON])
        print_json_error(error);
    return EXIT_NO;
}

static int print_picture(const Invocation *invocation, Error *error) {
    static ReportSection *const tree[] = {report_host, report_tree, report_finding_summaries, NULL};
    static ReportSection *const graph[] = {report_graph, NULL};
    AUTO_VARLINK_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    r = varlink_session_ask(&session, METHOD_NODE_GET_TREE, &node, error);
    if (r < 0)
        return r;
    /* The picture of a faulty node is no failure, so that a pipe to Graphviz succeeds. */
    print_report(invocation, invocation->options[OPTION_DOT] ? graph : tree, node);
    return EXIT_YES;
}

int command_topo(const Invocation *invocation, Error *error) {
    static ReportSection *const sections[] = {
        report_host,        report_gpus,       report_ports,    report_fabric_reasons,
        report_path_matrix, report_assignment, report_verdicts, NULL};
    const char *const *options = invocation->options;
    if (!!options[OPTION_TREE] + !!options[OPTION_DOT] + !!options[OPTION_NCCL_XML] > 1)
        return error_set_invalid(error, "option", "Give only one of them.",
                                 "--tree, --dot and --nccl-xml cannot be combined");
    if (options[OPTION_NCCL_XML])
        return print_nccl_topology(invocation, error);
    if (options[OPTION_MAP])
        return error_set_invalid(error, "map", "Add --nccl-xml.",
                                 "--map concerns only a topology file");
    if (options[OPTION_TREE] || options[OPTION_DOT])
        return print_picture(invocation, error);
    AUTO_VARLINK_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    /* topo shows no findings, so they must not decide its exit status either. */
    field_remove(node, FIELD_FINDINGS);
    return print_report(invocation, sections, node);
}

int command_doctor(const Invocation *invocation, Error *error) {
    static ReportSection *const sections[] = {report_host, report_assignment, report_findings,
                                              report_workloads, NULL};
    AUTO_VARLINK_SESSION session = {0};
    AUTO_JSON *node = NULL;
    int r = ask_about_node(&session, invocation, &node, error);
    if (r < 0)
        return r;
    add_workloads(&session, node);
    /* Only the table of the assignment needs the lists of devices. */
    if (invocation->options[OPTION_JSON]) {
        field_remove(node, FIELD_GPUS);
        field_remove(node, FIELD_NICS);
        field_remove(node, FIELD_OTHER_ADAPTERS);
    }
    return print_report(invocation, sections, node);
}

int command_check(const Invocation *invocation, Error *error) {
    static ReportSection *const sections[] = {report_host, report_usable_devices, report_assignment,
                                              report_findings, NULL};
    AUTO_JSON *node = NULL;
    int r = own_view_check(invocation, &node, error);
    if (r < 0)
        return r;
    return print_report(invocation, sections, node);
}

/* The sections of gdrctl's reports for people. Each prints a part of gdrd's replies, and shows a
 * field that is missing as unknown, since gdrd may be of another version. */
#pragma once

#include "client/gdrctl/print/table.h"

/* `node` holds the fields of the reply of Check, or of those of GetTopology and Diagnose. */
typedef void ReportSection(Arena *arena, json_object *node);

/* devices.c */

ReportSection report_host;
/* Lists the GPUs and NICs in the reply of Check, which are those that the caller can use. */
ReportSection report_usable_devices;
ReportSection report_gpus;
/* Prints one line for each set of GPUs that are alike. */
ReportSection report_gpu_models;
/* Prints one row for each port. */
ReportSection report_ports;
/* Prints one row for each set of NICs whose ports are alike. */
ReportSection report_port_groups;

/* adapters.c */

/* Says why each adapter is in the compute fabric or not. */
ReportSection report_fabric_reasons;

/* pairs.c */

ReportSection report_assignment;
/* Prints the assignment, or on a node without NICs the plain list of GPUs. */
ReportSection report_gpus_briefly;
ReportSection report_path_matrix;
ReportSection report_verdicts;

/* tree.c and graph.c. For these, `node` also holds the field of the reply of GetTree. */

ReportSection report_tree;
ReportSection report_graph;

/* fleet.c */

/* `fleet` is a Fleet of gdrctl.varlink. */
void report_fleet(Arena *arena, json_object *fleet);

/* findings.c */

/* Prints the summary and the first subjects of each finding, and how many errors and warnings there
 * are. */
ReportSection report_finding_summaries;
/* Prints the same with each finding's subjects, evidence and remedy. */
ReportSection report_findings;
void report_finding(Arena *arena, const json_object *finding);
/* Prints "SEVERITY CODE: SUMMARY (SUBJECTS)". It is for scripts and logs, so it never wraps. */
void report_finding_line(Arena *arena, const json_object *finding);

/* explanation.c */

/* `result` is an Explanation of gdrctl.varlink. */
void report_explanation(Arena *arena, json_object *result);

/* ipc_exporters.c */
/* These take a reply of List or ListExports, or a Status. The first includes the second. */
void report_ipc_exporters(Arena *arena, json_object *reply);
void report_pending_events(Arena *arena, json_object *reply);

/* exports.c */
/* Cuts a container's id as Docker does. It accepts NULL. */
const char *shorten_space(Arena *arena, const char *space);
/* Returns the time since `at`, which is in Unix seconds, such as "3 min". */
const char *format_age(Arena *arena, uint64_t at);

/* Sums up the caller's space and adds gdrd's notes, from a Status of gdrctl.varlink. */
ReportSection report_service;
/* Prints who holds what, if `node` has the fields of the reply of ListWorkloads. */
ReportSection report_workloads;
/* `reply` is that of io.gdrd.broker.List. */
void report_space(Arena *arena, json_object *reply);
/* `reply` is that of io.gdrd.admin.ListExports. */
void report_all_exports(Arena *arena, json_object *reply);

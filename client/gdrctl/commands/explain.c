/* explain finds the errors in a job's logs, and ranks their causes with what gdrd knows of the
 * node. logs/log_digest.h describes how a log is read, and logs/ranking.h how causes are ranked. */
#include <fcntl.h>
#include <limits.h>

#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/commands/fail_on.h"
#include "client/gdrctl/json_tree.h"
#include "client/gdrctl/logs/knowledge_load.h"
#include "client/gdrctl/logs/platform.h"
#include "client/gdrctl/logs/questions.h"
#include "client/gdrctl/logs/ranking.h"
#include "client/gdrctl/logs/two_ends.h"
#include "client/gdrctl/own_view.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/report.h"
#include "common/program/log.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.node.h"

typedef struct {
    const LogDigest *log;
    AskedNode *node;
    AskedNode *peer; /* or NULL */
    Ranking *ranking;
    json_object *result; /* an Explanation of gdrctl.varlink */
} Inquiry;

/* A replay reads nothing of the live host, and so not the site's folder either. */
static int load_knowledge(Arena *arena, const Invocation *invocation, Knowledge **ret,
                          Error *error) {
    Sections sections = {0};
    int r = sections_add_built_in(arena, &sections, error);
    if (r == 0 && !invocation->options[OPTION_ROOT] && access(KNOWLEDGE_SITE_FOLDER, F_OK) == 0)
        r = sections_add_folder(arena, &sections, KNOWLEDGE_SITE_FOLDER, error);
    const WordList *folders = &invocation->lists[OPTION_KNOWLEDGE];
    for (size_t i = 0; r == 0 && i < folders->count; i++)
        r = sections_add_folder(arena, &sections, folders->items[i], error);
    if (r < 0)
        return r;
    return knowledge_make(arena, &sections, ret, error);
}

static int check_fail_on(const Invocation *invocation, const Knowledge *knowledge, Error *error) {
    if (!invocation->options[OPTION_FAIL_ON])
        return 0;
    StringSet codes = {0};
    FOR_EACH (cause, knowledge->causes, knowledge->cause_count)
        string_set_add(knowledge->arena, &codes, (*cause)->code);
    return fail_on_check(invocation, &codes, error);
}

/* A log can have binary data in it. A file of such data that shows no failure is not a log. */
static int read_text(LogDigest *log, int fd, const char *path, Error *error) {
    int r = log_digest_read(log, fd, path, error);
    if (r == 0 && log->file_is_binary && !log->file_shows_failure)
        return error_set_invalid(error, "log",
                                 "Leave it out, or unpack it; 'file FILE' tells its form.",
                                 "%s is not text", string_or(path, "standard input"));
    return r;
}

static int read_log(LogDigest *log, const char *path, Error *error) {
    if (string_equal(path, "-")) {
        if (isatty(STDIN_FILENO))
            log_line(LOG_LEVEL_INFO, "paste the job's log, then press Ctrl-D");
        return read_text(log, STDIN_FILENO, NULL, error);
    }
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(error, errno, "open %s", path);
    return read_text(log, fd, path, error);
}

static int read_logs(LogDigest *log, const Invocation *invocation, Error *error) {
    log_digest_init(log);
    if (invocation->operand_count == 0)
        return read_log(log, "-", error);
    FOR_EACH (path, invocation->operands, invocation->operand_count) {
        int r = read_log(log, *path, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static const char *title_of(const KnownError *known) {
    while (!known->title && known->like)
        known = known->like;
    return string_or(known->title, "An error that gdrctl does not know");
}

static void describe_sighting(json_object *entry, const LogDigest *log, const Sighting *seen,
                              bool is_foreign) {
    StringSet devices = log_names_to_set(log->arena, &seen->devices);
    StringSet hosts = sighting_hosts(seen, log);
    field_set_string(entry, FIELD_NAME, known_error_root(seen->error)->name);
    field_set_string(entry, FIELD_TITLE, title_of(seen->error));
    field_set_string(entry, FIELD_KIND, error_kind_name(seen->error->kind));
    field_set_uint(entry, FIELD_COUNT, seen->count);
    field_set_string(entry, FIELD_FILE, seen->file);
    field_set_uint(entry, FIELD_LINE, seen->line);
    field_set_string(entry, FIELD_TEXT, seen->text);
    field_set_string(entry, FIELD_LIBRARY, seen->library ? seen->library->name : NULL);
    field_set_string(entry, FIELD_OPERATION, seen->operation ? seen->operation->name : NULL);
    json_object *codes = field_add_array(entry, FIELD_CODES);
    FOR_EACH (code, seen->codes, seen->code_count) {
        json_object *decoded = array_add_object(codes);
        field_set_string(decoded, FIELD_TABLE, (*code)->owner->title);
        field_set_uint(decoded, FIELD_NUMBER, (*code)->number);
        field_set_string(decoded, FIELD_NAME, (*code)->name);
        field_set_string(decoded, FIELD_TITLE, (*code)->title);
    }
    field_set(entry, FIELD_RANK, NULL);
    if (seen->has_rank)
        field_set_uint(entry, FIELD_RANK, seen->rank);
    field_set_string(entry, FIELD_PEER, seen->peer[0] ? seen->peer : NULL);
    field_set_strings(entry, FIELD_DEVICES, devices.items, devices.count);
    field_set_strings(entry, FIELD_HOSTS, hosts.items, hosts.count);
    field_set_bool(entry, FIELD_FOREIGN, is_foreign);
}

/* Errors that are like one another are one symptom, which shows the first of them. */
static void add_symptom(const Inquiry *inquiry, const Sighting *seen, bool is_foreign) {
    json_object *symptoms = field(inquiry->result, FIELD_SYMPTOMS);
    FOR_EACH_JSON (entry, symptoms)
        if (field_is(entry, FIELD_NAME, known_error_root(seen->error)->name)) {
            field_set_uint(entry, FIELD_COUNT, field_uint_or(entry, FIELD_COUNT, 0) + seen->count);
            return;
        }
    describe_sighting(array_add_object(symptoms), inquiry->log, seen, is_foreign);
}

static int ask_peer(const Inquiry *inquiry, const Sighting *seen, Error *error) {
    AUTO_JSON *reply = NULL;
    int r = asked_node_explain(inquiry->peer, inquiry->log, seen, &reply, error);
    if (r < 0)
        return r;
    const char *evidence = arena_printf(inquiry->log->arena, "this holds on the peer, %s",
                                        string_or(asked_node_name(inquiry->peer), "unnamed"));
    FOR_EACH_JSON (finding, field(reply, FIELD_FINDINGS))
        if (field_is(finding, FIELD_STANDING, VALUE_STANDING_HOLDS))
            ranking_add_finding(inquiry->ranking, finding, VALUE_STANDING_HOLDS, evidence);
    return 0;
}

static void compare_ends(const Inquiry *inquiry) {
    const Knowledge *knowledge = inquiry->log->knowledge;
    FOR_EACH (cause, knowledge->causes, knowledge->cause_count) {
        EndsDifference difference = two_ends_find_difference(inquiry->log->arena, inquiry->node,
                                                             inquiry->peer, &(*cause)->peer_facts);
        if (difference.evidence)
            ranking_promote(inquiry->ranking, (*cause)->code, difference.evidence,
                            difference.is_mismatch);
    }
}

static int explain_error(const Inquiry *inquiry, const Symptoms *symptoms, const Sighting *seen,
                         Error *error) {
    AUTO_JSON *reply = NULL;
    int r = asked_node_explain(inquiry->node, inquiry->log, seen, &reply, error);
    if (r < 0)
        return r;
    /* A slow path is no news on a node that has no faster one. */
    const char *requirement = seen->error->conditions.requirement;
    if (requirement && field(field(reply, FIELD_LACKS), map_key(requirement)))
        return 0;

    const char *name = known_error_root(seen->error)->name;
    ErrorKind kind = seen->error->kind;
    bool is_echo = symptoms->has_known_error && kind != KIND_ERROR;
    bool is_idle_clue = kind == KIND_CLUE && !symptoms->has_failed;
    add_symptom(inquiry, seen, field_is_true(field(reply, FIELD_FOREIGN), map_key(name)));
    ranking_add_error(inquiry->ranking, seen, reply,
                      is_idle_clue || (is_echo && kind == KIND_CONSEQUENCE));
    return inquiry->peer && !is_echo && !is_idle_clue ? ask_peer(inquiry, seen, error) : 0;
}

static void add_warnings(const Inquiry *inquiry, json_object *reply, const char *evidence) {
    FOR_EACH_JSON (finding, field(reply, FIELD_FINDINGS))
        if (!field_is(finding, FIELD_SEVERITY, VALUE_SEVERITY_INFO))
            ranking_add_finding(inquiry->ranking, finding, VALUE_STANDING_POSSIBLE, evidence);
}

/* The faults of the node and of the caller's view may be the cause although no error lists them. */
static int add_faults(const Inquiry *inquiry, AskedNode *node, Error *error) {
    AUTO_JSON *doctor = NULL;
    AUTO_JSON *check = NULL;
    int r = varlink_session_ask(&node->session, METHOD_NODE_DIAGNOSE, &doctor, error);
    if (r == 0 && !node->is_peer)
        r = asked_node_check(node, inquiry->log, &check, error);
    if (r < 0)
        return r;
    add_warnings(inquiry, doctor,
                 node->is_peer ? "'gdrctl doctor' finds this on the peer; it may be unrelated"
                               : "'gdrctl doctor' finds this here; it may be unrelated");
    add_warnings(inquiry, check, "'gdrctl check' finds this here; it may be unrelated");
    return 0;
}

static int explain_symptoms(const Inquiry *inquiry, const Symptoms *symptoms, Error *error) {
    FOR_EACH (seen, symptoms->items, symptoms->count) {
        int r = explain_error(inquiry, symptoms, *seen, error);
        if (r < 0)
            return r;
    }
    if (inquiry->peer)
        compare_ends(inquiry);
    if (symptoms->unknown) {
        describe_sighting(field_add_object(inquiry->result, FIELD_UNKNOWN), inquiry->log,
                          symptoms->unknown, false);
        /* gdrd is not asked, because no fault can be said to hold for an error that is unknown. */
        ranking_add_error(inquiry->ranking, symptoms->unknown, NULL, false);
    }
    bool has_error = symptoms->unknown || array_length(field(inquiry->result, FIELD_SYMPTOMS)) > 0;
    if (!has_error || ranking_has_cause_that_holds(inquiry->ranking))
        return 0;
    int r = add_faults(inquiry, inquiry->node, error);
    return r == 0 && inquiry->peer ? add_faults(inquiry, inquiry->peer, error) : r;
}

static json_object *result_new(const LogDigest *log) {
    json_object *result = object_new();
    field_set_uint(result, FIELD_LINES, log->line_count);
    json_object *versions = field_add_object(result, FIELD_VERSIONS);
    FOR_EACH (term, log->knowledge->terms, log->knowledge->term_count)
        if (log_digest_version(log, *term))
            field_set_string(versions, map_key((*term)->name), log_digest_version(log, *term));
    field_add_array(result, FIELD_SYMPTOMS);
    field_set(result, FIELD_UNKNOWN, NULL);
    return result;
}

static int open_nodes(const Invocation *invocation, AskedNode *node, AskedNode *peer,
                      Error *error) {
    int r = varlink_session_open_node(&node->session, invocation, error);
    if (r == 0)
        r = varlink_session_ask(&node->session, METHOD_NODE_GET_TOPOLOGY, &node->topology, error);
    if (r < 0 || !invocation->options[OPTION_PEER])
        return r;
    r = varlink_session_open_snapshot(&peer->session, invocation->options[OPTION_PEER], error);
    if (r == 0)
        r = varlink_session_ask(&peer->session, METHOD_NODE_GET_TOPOLOGY, &peer->topology, error);
    if (r == 0)
        r = fact_list_ask(&peer->session, &peer->facts, error);
    if (r == 0)
        r = fact_list_ask(&node->session, &node->facts, error);
    return r;
}

int command_explain(const Invocation *invocation, Error *error) {
    AUTO_ARENA arena = {0};
    Knowledge *knowledge = NULL;
    int r = load_knowledge(&arena, invocation, &knowledge, error);
    if (r == 0)
        r = check_fail_on(invocation, knowledge, error);
    if (r < 0)
        return r;
    /* The reader needs the node's name and those of its NICs. */
    AUTO_ASKED_NODE node = {.is_here = invocation->options[OPTION_HERE]};
    AUTO_ASKED_NODE peer = {.is_peer = true};
    r = open_nodes(invocation, &node, &peer, error);
    if (r < 0)
        return r;

    char hostname[HOST_NAME_MAX + 1] = "";
    gethostname(hostname, sizeof hostname - 1);
    LogDigest log = {.arena = &arena,
                     .knowledge = knowledge,
                     .nics = field(node.topology, FIELD_NICS),
                     .own_hosts = {asked_node_name(&node), hostname}};
    r = read_logs(&log, invocation, error);
    if (r < 0)
        return r;
    log_digest_finish(&log, field(node.topology, FIELD_GPUS));
    Symptoms symptoms = symptoms_choose(&log);
    if (symptoms.count > 0 || symptoms.unknown)
        node.view = own_view_gather_if_possible(invocation);

    AUTO_RANKING ranking = {.digest = &log, .platform = platform_describe(&log, node.topology)};
    AUTO_JSON *result = result_new(&log);
    Inquiry inquiry = {&log, &node, peer.topology ? &peer : NULL, &ranking, result};
    r = explain_symptoms(&inquiry, &symptoms, error);
    if (r < 0)
        return r;
    ranking_write(&ranking, result);
    if (invocation->options[OPTION_JSON])
        print_json(result);
    else
        report_explanation(&arena, result);
    return fail_on_status(invocation, result);
}

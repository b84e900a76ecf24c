/* `gdrctl verify --share` tries each route in each placement of a publisher and an importer, then
 * each mechanism of the preload and the relay's copies, and reports. trial.h describes the whole of
 * verify, and gdrctl.varlink the placements.
 *
 * Some routes are expected to be blocked, such as a mapping by fd between isolated GPUs. So the
 * node is verified if no trial fails, and each placement that can be set up has a route that works.
 * The trials use a new random key, which keeps their export out of everybody's space. */
#include <inttypes.h>
#include <stdio.h>

#include "client/core/key.h"
#include "client/core/route.h"
#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/library_session.h"
#include "client/gdrctl/own_view.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/table.h"
#include "client/gdrctl/varlink_session.h"
#include "client/gdrctl/verify/preload_trial.h"
#include "client/gdrctl/verify/relay_trial.h"
#include "client/gdrctl/verify/share_trial.h"
#include "client/gdrctl/verify/trial.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.node.h"

enum {
    PUBLISHER,
    IMPORTER,
    SIDE_COUNT
};

typedef struct {
    const Invocation *invocation;
    Arena *arena;
    const char *gpus[SIDE_COUNT]; /* UUIDs; the importer's is NULL if there is only one GPU */
    const char *device_paths[SIDE_COUNT]; /* their /dev/nvidiaN, or NULL if unknown */
    json_object *trials;                  /* the array of results so far */
    json_object *preload;                 /* the same for the preload's mechanisms */
    json_object *relay;                   /* and for the directions of the relay's copies */
    bool has_failed;
} Verification;

/* Returns the UUID of the GPU that --gpu names for this side. Without --gpu, the sides get the
 * first and the second GPU of this process. Returns NULL if there is no such GPU. */
static const char *find_gpu(json_object *gpus, const WordList *names, size_t side) {
    if (names->count == 0 && side < array_length(gpus))
        return field_string(json_object_array_get_idx(gpus, side), FIELD_UUID);
    const char *uuid = NULL;
    FOR_EACH_JSON (gpu, gpus)
        if (side < names->count && gpu_has_name(gpu, names->items[side]))
            uuid = field_string(gpu, FIELD_UUID);
    return uuid;
}

static int choose_gpus(Verification *verification, Error *error) {
    const WordList *names = &verification->invocation->lists[OPTION_GPU];
    AUTO_JSON *view = NULL;
    int r = own_view_gather(verification->invocation, VIEW_ASKS_CUDA, &view, error);
    if (r < 0)
        return r;
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        const char *uuid = find_gpu(field(view, FIELD_GPUS), names, side);
        if (!uuid && side < names->count)
            return error_set_invalid(error, "gpu", "'gdrctl check' lists them.",
                                     "'%s' is no GPU that this process can use",
                                     names->items[side]);
        verification->gpus[side] = arena_string(verification->arena, uuid);
    }
    if (names->count > SIDE_COUNT ||
        string_equal(verification->gpus[PUBLISHER], verification->gpus[IMPORTER]))
        return error_set_invalid(error, "gpu", "Name the publisher's GPU, then the importer's.",
                                 "--share takes one GPU, or two different ones");
    const json_object *problem = field(view, FIELD_CUDA_PROBLEM);
    if (!verification->gpus[PUBLISHER])
        return error_set(
            error, ERROR_NO_SUCH_GPU,
            string_or(field_string(problem, FIELD_REMEDY), "Run it where there is a GPU."),
            "there is nothing to verify: %s",
            string_or(field_string(problem, FIELD_MESSAGE), "this process sees no GPU"));
    return 0;
}

/* Finds the GPUs' device nodes, and gives the reply to GetService. */
static int ask_gdrd(Verification *verification, json_object **ret_service, Error *error) {
    AUTO_VARLINK_SESSION session = {0};
    int r = varlink_session_open(&session, verification->invocation, SOCKET_WORKLOAD, error);
    if (r < 0)
        return r;
    for (size_t side = 0; side < SIDE_COUNT && verification->gpus[side]; side++) {
        AUTO_WRITER request = {0};
        writer_begin_call(&request, METHOD_NODE_GET_ACCESS, false);
        writer_string(&request, FIELD_GPU, verification->gpus[side]);
        AUTO_JSON *reply = NULL;
        r = varlink_session_call(&session, &request, &reply, error);
        if (r < 0)
            return r;
        uint64_t minor;
        if (field_uint(reply, FIELD_MINOR, &minor))
            verification->device_paths[side] =
                arena_printf(verification->arena, "/dev/nvidia%" PRIu64, minor);
    }
    return varlink_session_ask(&session, METHOD_NODE_GET_SERVICE, ret_service, error);
}

static bool has_result(const json_object *outcome, const char *result) {
    return field_is(outcome, FIELD_RESULT, result);
}

/* Returns the side's TrialOutcome, and makes one up if the child gives none. The caller ends
 * `*child`. */
static json_object *start_side(const Verification *verification, ChildTask *task, const void *side,
                               pid_t *child) {
    json_object *outcome = NULL;
    if (child_task_start(task, side, verification->invocation->timeout_s, child, &outcome) < 0)
        return trial_make_crash();
    return outcome;
}

/* Returns the outcome of a route. If nothing was published, that is the publisher's own outcome. */
static json_object *try_route(const Verification *verification, json_object *published,
                              const ShareSide *importer) {
    if (!has_result(published, VALUE_TRIAL_RESULT_PASSED))
        return json_object_get(published);
    AUTO(child_task_end) pid_t child = 0;
    json_object *outcome = start_side(verification, share_trial_import, importer, &child);

    /* The importer sees only that there is no fabric handle. The publisher knows why. */
    const char *note = field_string(published, FIELD_NOTE);
    if (note && importer->route == GDRCLIENT_ROUTE_FABRIC &&
        has_result(outcome, VALUE_TRIAL_RESULT_BLOCKED)) {
        field_set_string(
            outcome, FIELD_MESSAGE,
            arena_printf(verification->arena, "the publisher got no fabric handle: %s", note));
        field_set_string(outcome, FIELD_REMEDY, "'gdrctl doctor' says what fabric handles need.");
    }
    return outcome;
}

static void record_outcome(Verification *verification, json_object *record,
                           const json_object *outcome) {
    const JsonKey outcome_keys[] = {FIELD_RESULT, FIELD_MESSAGE, FIELD_REMEDY};
    FOR_EACH_ELEMENT (key, outcome_keys)
        field_set_string(record, *key, field_string(outcome, *key));
    if (has_result(outcome, VALUE_TRIAL_RESULT_FAILED))
        verification->has_failed = true;
}

static void record_trial(Verification *verification, const char *placement, gdrclient_route route,
                         const json_object *outcome) {
    json_object *record = array_add_object(verification->trials);
    field_set_string(record, FIELD_PLACEMENT, placement);
    field_set_string(record, FIELD_ROUTE, route_name(route));
    record_outcome(verification, record, outcome);
    field_set_string(record, FIELD_PATH, field_string(outcome, FIELD_PATH));
}

/* One publisher stays alive while a new importer tries each route. */
static void try_placement(Verification *verification, const char *placement, ShareSide publisher,
                          ShareSide importer) {
    AUTO(child_task_end) pid_t child = 0;
    AUTO_JSON *published = start_side(verification, share_trial_publish, &publisher, &child);
    bool any_route_works = false;
    FOR_EACH_ELEMENT (route, routes_in_order) {
        importer.route = *route;
        AUTO_JSON *outcome = try_route(verification, published, &importer);
        record_trial(verification, placement, *route, outcome);
        any_route_works |= has_result(outcome, VALUE_TRIAL_RESULT_PASSED);
    }
    if (!any_route_works && !has_result(published, VALUE_TRIAL_RESULT_UNTRIED))
        verification->has_failed = true;
}

static bool can_isolate(const Verification *verification) {
    return verification->device_paths[PUBLISHER] && verification->device_paths[IMPORTER];
}

static void try_placements(Verification *verification, const char *key) {
    ShareSide publisher = {.socket = verification->invocation->options[OPTION_SOCKET],
                           .key = key,
                           .gpu = verification->gpus[PUBLISHER]};
    ShareSide importer = publisher;
    try_placement(verification, VALUE_PLACEMENT_SAME, publisher, importer);

    if (!verification->gpus[IMPORTER])
        return;
    importer.gpu = verification->gpus[IMPORTER];
    try_placement(verification, VALUE_PLACEMENT_HIDDEN, publisher, importer);

    if (!can_isolate(verification))
        return;
    publisher.denied_device = verification->device_paths[IMPORTER];
    importer.denied_device = verification->device_paths[PUBLISHER];
    try_placement(verification, VALUE_PLACEMENT_ISOLATED, publisher, importer);
}

static void try_preload(Verification *verification, const char *key) {
    PreloadTrial trial = {.socket = verification->invocation->options[OPTION_SOCKET],
                          .key = key,
                          .gpu = verification->gpus[PUBLISHER],
                          .timeout_s = verification->invocation->timeout_s};
    FOR_EACH_ELEMENT (mechanism, ipc_mechanisms) {
        AUTO_JSON *outcome = preload_trial_run(&trial, mechanism);
        json_object *record = array_add_object(verification->preload);
        field_set_string(record, FIELD_MECHANISM, mechanism->name);
        record_outcome(verification, record, outcome);
    }
}

static json_object *try_relay_copies(const Verification *verification, const RelayTrial *trial) {
    if (!trial->gpus[1])
        return trial_make_problem(VALUE_TRIAL_RESULT_UNTRIED, "this trial needs two GPUs",
                                  "Run it where a process can use two.");
    AUTO(child_task_end) pid_t child = 0;
    return start_side(verification, relay_trial, trial, &child);
}

/* A PCIe path can lose writes in one direction only, so both are tried. */
static void try_relay(Verification *verification, const json_object *service) {
    for (size_t side = 0; side < SIDE_COUNT && verification->gpus[side]; side++) {
        RelayTrial trial = {{verification->gpus[side], verification->gpus[1 - side]}, service};
        AUTO_JSON *outcome = try_relay_copies(verification, &trial);
        json_object *record = array_add_object(verification->relay);
        field_set_string(record, FIELD_FROM, trial.gpus[0]);
        field_set_string(record, FIELD_TO, trial.gpus[1]);
        record_outcome(verification, record, outcome);
    }
}

static const char *describe_trial(Arena *arena, const json_object *trial) {
    if (field(trial, FIELD_MESSAGE))
        return arena_printf(arena, "%s. %s", field_string(trial, FIELD_MESSAGE),
                            field_string(trial, FIELD_REMEDY));
    if (field(trial, FIELD_PATH))
        return arena_printf(arena, "by the path '%s'", field_string(trial, FIELD_PATH));
    return "";
}

static void add_row(Table *table, const char *first, const char *second, const json_object *trial) {
    table_add(table, first);
    table_add(table, second);
    table_add_word(table, field_string(trial, FIELD_RESULT));
    table_add(table, describe_trial(table->arena, trial));
}

static bool has_untried(json_object *trials) {
    FOR_EACH_JSON (trial, trials)
        if (has_result(trial, VALUE_TRIAL_RESULT_UNTRIED))
            return true;
    return false;
}

static void print_verification(const Verification *verification) {
    Table table = TABLE_WITH_HEADER(verification->arena, "GPUs", "Route", "Result", "Detail");
    FOR_EACH_JSON (trial, verification->trials)
        add_row(&table, field_string(trial, FIELD_PLACEMENT), field_string(trial, FIELD_ROUTE),
                trial);
    table_print(&table);

    putchar('\n');
    table = TABLE_WITH_HEADER(verification->arena, "For", "Trial", "Result", "Detail");
    FOR_EACH_JSON (trial, verification->preload)
        add_row(&table, "preload", field_string(trial, FIELD_MECHANISM), trial);
    FOR_EACH_JSON (trial, verification->relay) {
        bool is_forward = field_is(trial, FIELD_FROM, verification->gpus[PUBLISHER]);
        add_row(&table, "NCCL", is_forward ? "peer copy" : "copy back", trial);
    }
    table_print(&table);

    const char *limit = "";
    if (!verification->gpus[IMPORTER])
        limit = " With one GPU, no route between two was tried.";
    else if (!can_isolate(verification))
        limit = " gdrd does not know the GPUs' device nodes, so isolation was not tried.";
    printf("\n%s%s%s\n", verification->has_failed ? "Not verified." : "Verified.", limit,
           has_untried(verification->preload) ? " The preload could not be tried." : "");
}

int command_verify_share(const Invocation *invocation, Error *error) {
    if (invocation->options[OPTION_NIC])
        return error_set_invalid(error, "nic", "Leave one of them out.", "--share uses no NIC");
    char key[KEY_TEXT_BYTES];
    int r = key_generate(key, error);
    if (r < 0)
        return r;
    AUTO_ARENA arena = {0};
    Verification verification = {.invocation = invocation, .arena = &arena};
    r = choose_gpus(&verification, error);
    if (r < 0)
        return r;
    AUTO_JSON *reply = NULL;
    r = ask_gdrd(&verification, &reply, error);
    if (r < 0)
        return r;

    AUTO_JSON *result = object_new();
    field_set_strings(result, FIELD_GPUS, verification.gpus, verification.gpus[IMPORTER] ? 2 : 1);
    verification.trials = field_add_array(result, FIELD_TRIALS);
    verification.preload = field_add_array(result, FIELD_PRELOAD);
    verification.relay = field_add_array(result, FIELD_RELAY);
    try_placements(&verification, key);
    try_preload(&verification, key);
    try_relay(&verification, field(reply, FIELD_SERVICE));
    field_set_bool(result, FIELD_VERIFIED, !verification.has_failed);

    if (invocation->options[OPTION_JSON])
        print_json(result);
    else
        print_verification(&verification);
    return verification.has_failed ? EXIT_NO : EXIT_YES;
}

/* ls and rm list and withdraw exports, and keygen makes the key of a new space. ls and rm act in
 * the caller's own space, or on the operator socket if an option selects exports across spaces. */
#include <stdio.h>

#include "client/core/key.h"
#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/library_session.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/report.h"
#include "client/gdrctl/varlink_session.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.admin.h"

static bool crosses_spaces(const Invocation *invocation) {
    return invocation->options[OPTION_ALL] || invocation->options[OPTION_SPACE] ||
           invocation->options[OPTION_PUBLISHER] || invocation->options[OPTION_GPU];
}

/* Adds the selection to a request for ListExports or Withdraw, and sends it. */
static int call_across_spaces(const Invocation *invocation, Writer *request, json_object **ret,
                              Error *error) {
    if (invocation->lists[OPTION_GPU].count > 1)
        return error_set_invalid(error, "gpu", "Run it once for each.",
                                 "this command takes one GPU");
    writer_string(request, FIELD_SPACE, invocation->options[OPTION_SPACE]);
    writer_string(request, FIELD_PUBLISHER, invocation->options[OPTION_PUBLISHER]);
    writer_string(request, FIELD_GPU, invocation->options[OPTION_GPU]);
    writer_string(request, FIELD_NAME, invocation->operands[0]);
    return varlink_call_operator(invocation, request, ret, error);
}

static int list_exports(const Invocation *invocation, json_object **ret, Error *error) {
    if (crosses_spaces(invocation)) {
        AUTO_WRITER request = {0};
        writer_begin_call(&request, METHOD_ADMIN_LIST_EXPORTS, false);
        return call_across_spaces(invocation, &request, ret, error);
    }
    AUTO_VARLINK_SESSION session = {0};
    int r = varlink_session_open(&session, invocation, SOCKET_WORKLOAD, error);
    if (r < 0)
        return r;
    return varlink_session_list_exports(&session, ret, error);
}

int command_ls(const Invocation *invocation, Error *error) {
    AUTO_JSON *reply = NULL;
    int r = list_exports(invocation, &reply, error);
    if (r < 0)
        return r;
    AUTO_ARENA arena = {0};
    if (invocation->options[OPTION_JSON]) {
        print_json(reply);
        return EXIT_YES;
    }
    if (crosses_spaces(invocation))
        report_all_exports(&arena, reply);
    else
        report_space(&arena, reply);
    report_ipc_exporters(&arena, reply);
    return EXIT_YES;
}

/* Versions and weight updates are exports under NAME/, and a user knows them only as NAME. This
 * rewords the error for a name that is absent, if the same selection has such exports. */
static int explain_absence(const Invocation *invocation, int r, Error *error) {
    const char *name = invocation->operands[0];
    Invocation without_name = *invocation;
    without_name.operands = (char *[]){NULL};
    AUTO_JSON *reply = NULL;
    Error unused;
    if (error->code != ERROR_NO_SUCH_EXPORT || list_exports(&without_name, &reply, &unused) < 0)
        return r;
    size_t count = 0;
    const char *example = NULL;
    FOR_EACH_JSON (export, field(reply, FIELD_EXPORTS)) {
        const char *other = string_or(field_string(export, FIELD_NAME), "");
        const char *rest = string_after(other, name);
        if (rest && rest[0] == '/' && count++ == 0)
            example = other;
    }
    if (count == 0)
        return r;
    return error_set(error, ERROR_NO_SUCH_EXPORT,
                     "Remove each by the full name that 'gdrctl ls' shows. In Python, "
                     "gdrclient.torch.withdraw(NAME) removes all versions and weight updates.",
                     "there is no export named '%s', but %zu under '%s/', such as '%s'", name,
                     count, name, example);
}

/* A selection that matches nothing is a failure only if it has a name. So a Slurm epilog can clean
 * up after every job, whether or not the job published anything. */
static int withdraw_across_spaces(const Invocation *invocation, Error *error) {
    AUTO_WRITER request = {0};
    AUTO_JSON *reply = NULL;
    writer_begin_call(&request, METHOD_ADMIN_WITHDRAW, false);
    writer_bool(&request, FIELD_ALL, invocation->options[OPTION_ALL]);
    int r = call_across_spaces(invocation, &request, &reply, error);
    if (r < 0)
        return r;
    AUTO_ARENA arena = {0};
    size_t count = array_length(field(reply, FIELD_EXPORTS));
    uint64_t bytes = 0;
    FOR_EACH_JSON (export, field(reply, FIELD_EXPORTS))
        bytes += field_uint_or(export, FIELD_TOTAL_SIZE, 0);
    if (count == 0 && invocation->operands[0]) {
        r = error_set(error, ERROR_NO_SUCH_EXPORT, "'gdrctl ls --all' lists them.",
                      "there is no such export named '%s'", invocation->operands[0]);
        return explain_absence(invocation, r, error);
    }
    if (invocation->options[OPTION_JSON])
        print_json(reply);
    else if (count == 0)
        puts("No export matches. 'gdrctl ls --all' shows how spaces and publishers are named.");
    else
        printf("Withdrew %zu export%s (%s). Memory that a process still maps is freed when that "
               "ends.\n",
               count, plural(count), format_size(&arena, bytes));
    return EXIT_YES;
}

int command_rm(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands[0];
    if (crosses_spaces(invocation))
        return withdraw_across_spaces(invocation, error);
    if (!name)
        return error_set_invalid(
            error, "argument",
            "Give a name, or as the operator --space, --publisher, --gpu or --all.",
            "rm is not told what to withdraw");
    AUTO_LIBRARY_SESSION session = {0};
    int r = library_session_open(&session, invocation->options[OPTION_SOCKET], NULL,
                                 invocation->deadline_ms, error);
    if (r < 0)
        return r;
    if (gdrclient_withdraw(session.client, name, session.options, &session.error) < 0)
        return explain_absence(invocation, library_session_fail(&session, error), error);
    if (invocation->options[OPTION_JSON])
        print_json_field(FIELD_WITHDRAWN, name);
    return EXIT_YES;
}

int command_keygen(const Invocation *invocation, Error *error) {
    char key[KEY_TEXT_BYTES];
    int r = key_generate(key, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON])
        print_json_field(FIELD_KEY, key);
    else
        puts(key);
    return EXIT_YES;
}

/* gdrctl runs one command, and turns its result into an exit status.
 *
 * gdrd makes the decisions about a node, so most commands only ask it and print the reply. gdrctl
 * adds what only the caller can know: the devices that this process can use (own_view.h), the
 * errors in a job's log (logs/), and whether data really moves (verify/). */
#include <stdio.h>

#include "client/gdrctl/command_line.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/verify/preload_trial.h"
#include "common/program/log.h"
#include "config.h"

static int run(Invocation *invocation, int argc, char **argv, Error *error) {
    const Command *command = NULL;
    int r = command_line_parse(argc, argv, invocation, &command, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_VERSION]) {
        puts("gdrctl " GDRD_VERSION);
        return EXIT_YES;
    }
    if (invocation->options[OPTION_HELP]) {
        command_line_print_help(command);
        return EXIT_YES;
    }
    r = command->run(invocation, error);
    /* Whoever gathers only the reports of many nodes must not take an empty one for a good one. */
    if (r < 0 && error->code == ERROR_SCAN_FAILED &&
        command->options & OPTION_BIT(OPTION_FAIL_ON) && !invocation->options[OPTION_JSON])
        puts("Nothing was checked, because the node could not be read.");
    return r;
}

int main(int argc, char **argv) {
    preload_trial_serve_if_asked(argc, argv);
    Invocation invocation = {0};
    Error error;
    int r = run(&invocation, argc, argv, &error);
    arena_release(&invocation.arena);
    /* The commands do not check each print, so a full disk shows only here. */
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = error_set_errno(&error, errno, "write to standard output");
    if (r >= 0)
        return r;

    log_error(&error);
    if (invocation.options[OPTION_JSON])
        print_json_error(&error);
    return error_code_is_refusal(error.code) ? EXIT_NO : EXIT_COULD_NOT_ASK;
}

/* gdrctl: the command line, and how a command's result becomes an exit status. */
#include <getopt.h>
#include <stdio.h>

#include "client/gdrctl/command.h"
#include "client/gdrctl/output.h"
#include "common/log.h"
#include "config.h"

#define SEE_HELP "See 'gdrctl --help'."
#define OPTIONS_OF_ALL (OPTION_BIT(OPTION_ROOT) - 1)
#define ROOT OPTION_BIT(OPTION_ROOT)

static const Command commands[] = {
    {"status", "", "one screen: driver, GPUs, NICs, verdicts, findings, exports", "gdrctl status",
     0, ROOT, command_status},
    {"topo", "", "the path from each GPU to each NIC, and the assignment",
     "gdrctl topo --json | jq '.gpus[0].nics'", 0, ROOT, command_topo},
    {"doctor", "", "all findings, with evidence and remedies", "gdrctl --root saved-node doctor", 0,
     ROOT, command_doctor},
    {"snapshot", "DIR", "save the node in a new folder, for --root", "gdrctl snapshot saved-node",
     1, ROOT, command_snapshot},
    {"rescan", "", "make gdrd read the node again (operator)", "sudo gdrctl rescan", 0, 0,
     command_rescan},
    {"put", "NAME FILE [--host|--device N]",
     "publish a file (- is standard input) as a persistent export", "gdrctl put weights model.bin",
     2, OPTION_BIT(OPTION_HOST) | OPTION_BIT(OPTION_DEVICE), command_put},
    {"get", "NAME [--wait S] [--output FILE]", "write an export's bytes to standard output",
     "gdrctl get weights --wait 30 | sha256sum", 1,
     OPTION_BIT(OPTION_WAIT) | OPTION_BIT(OPTION_OUTPUT), command_get},
    {"ls", "[--all]", "list this space's exports, or every space's (operator)", "gdrctl ls", 0,
     OPTION_BIT(OPTION_ALL), command_ls},
    {"rm", "NAME", "withdraw an export; existing mappings stay valid", "gdrctl rm weights", 1, 0,
     command_rm},
    {"keygen", "", "print a new key; workloads that hold it share a space",
     "export GDRD_KEY=$(gdrctl keygen)", 0, 0, command_keygen},
};

static const struct option options[OPTION_COUNT + 1] = {
    [OPTION_JSON] = {"json", no_argument, NULL, 0},
    [OPTION_HELP] = {"help", no_argument, NULL, 0},
    [OPTION_VERSION] = {"version", no_argument, NULL, 0},
    [OPTION_SOCKET] = {"socket", required_argument, NULL, 0},
    [OPTION_ADMIN_SOCKET] = {"admin-socket", required_argument, NULL, 0},
    [OPTION_ROOT] = {"root", required_argument, NULL, 0},
    [OPTION_HOST] = {"host", no_argument, NULL, 0},
    [OPTION_DEVICE] = {"device", required_argument, NULL, 0},
    [OPTION_WAIT] = {"wait", required_argument, NULL, 0},
    [OPTION_OUTPUT] = {"output", required_argument, NULL, 0},
    [OPTION_ALL] = {"all", no_argument, NULL, 0},
};

static void print_help(const Command *only) {
    if (only) {
        printf("Usage: gdrctl %s%s%s [--json]\n  %s\n\nExample: %s\n", only->name,
               only->usage[0] ? " " : "", only->usage, only->summary, only->example);
        return;
    }
    puts("Usage: gdrctl [--root DIR] COMMAND [--json]\n");
    FOR_EACH_ELEMENT (command, commands)
        printf("  %s %-*s  %s\n", command->name, 34 - (int)strlen(command->name), command->usage,
               command->summary);
    puts("\n"
         "  --json               print JSON\n"
         "  --root DIR           answer from a saved snapshot, reading nothing of this host\n"
         "  --socket PATH        gdrd's socket (or GDRD_SOCKET)\n"
         "  --admin-socket PATH  gdrd's operator socket (or GDRD_ADMIN_SOCKET)\n"
         "  --help, --version\n"
         "\n"
         "GDRD_KEY or GDRD_KEY_FILE chooses a shared space.\n"
         "Exit status: 0; 1 for an error finding, a name not found or a refusal; 2 if it could not "
         "ask.");
}

/* Reads on after a mistake, so that --json applies to the report of it. */
static int parse_options(Invocation *invocation, int argc, char **argv, Error *error) {
    int r = 0;
    for (int index = 0, found; (found = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if (found == 'h')
            invocation->options[OPTION_HELP] = "";
        else if (found == 0)
            invocation->options[index] = string_or(optarg, "");
        else if (r == 0)
            r = error_set_invalid(error, "option", SEE_HELP, "the option '%s' %s", argv[optind - 1],
                                  found == ':' ? "needs a value" : "is not known");
    }
    return r;
}

static const Command *find_command(const char *name) {
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(command->name, name))
            return command;
    return NULL;
}

static int check_usage(const Command *command, const Invocation *invocation, int operand_count,
                       Error *error) {
    AUTO_TEXT usage = {0};
    text_printf(&usage, "Usage: gdrctl %s %s", command->name, command->usage);
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (invocation->options[option] &&
            !((command->options | OPTIONS_OF_ALL) & OPTION_BIT(option)))
            return error_set_invalid(error, options[option].name, text_string(&usage),
                                     "%s does not take --%s", command->name, options[option].name);
    if (operand_count != command->operand_count)
        return error_set_invalid(
            error, "argument", text_string(&usage), "%s takes %d argument%s, not %d", command->name,
            command->operand_count, plural((size_t)command->operand_count), operand_count);
    return 0;
}

static int run(Invocation *invocation, int argc, char **argv, Error *error) {
    int r = parse_options(invocation, argc, argv, error);
    if (r < 0)
        return r;
    const char *name = optind < argc ? argv[optind] : NULL;
    const Command *command = find_command(name);
    if (invocation->options[OPTION_VERSION]) {
        puts("gdrctl " GDRD_VERSION);
        return EXIT_YES;
    }
    if (invocation->options[OPTION_HELP] || string_equal(name, "help")) {
        print_help(command);
        return EXIT_YES;
    }
    if (!name)
        return error_set_invalid(error, "command", "Try 'gdrctl status', or 'gdrctl --help'.",
                                 "no command was given");
    if (!command)
        return error_set_invalid(error, "command", SEE_HELP, "there is no command '%s'", name);
    invocation->operands = argv + optind + 1;
    r = check_usage(command, invocation, argc - optind - 1, error);
    return r < 0 ? r : command->run(invocation, error);
}

int main(int argc, char **argv) {
    Invocation invocation = {0};
    Error error;
    int r = run(&invocation, argc, argv, &error);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = error_set_errno(&error, errno, "write to standard output");
    if (r >= 0)
        return r;
    log_error(&error);
    if (invocation.options[OPTION_JSON])
        print_error_json(&error);
    return error_code_is_refusal(error.code) ? EXIT_NO : EXIT_COULD_NOT_ASK;
}

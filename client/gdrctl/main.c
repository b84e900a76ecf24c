/* gdrctl: the command line, and how a command's result becomes an exit status. */
#include <getopt.h>
#include <stdio.h>

#include "client/gdrctl/fail_on.h"
#include "client/gdrctl/output.h"
#include "common/log.h"
#include "config.h"

#define SEE_HELP "See 'gdrctl --help'."
#define OPTIONS_OF_ALL (OPTION_BIT(OPTION_ROOT) - 1)
#define ROOT OPTION_BIT(OPTION_ROOT)
#define FAIL_ON OPTION_BIT(OPTION_FAIL_ON)
#define TIMEOUT OPTION_BIT(OPTION_TIMEOUT)
#define GPU OPTION_BIT(OPTION_GPU)
#define ANY_SPACE (OPTION_BIT(OPTION_ALL) | OPTION_BIT(OPTION_SPACE) | GPU)

/* Without persistence mode, starting CUDA takes some seconds for each GPU. */
#define TIMEOUT_DEFAULT_S 60
#define TIMEOUT_MAX_S 86400
#define USAGE_COLUMNS 34

static const Command commands[] = {
    {"status", "", "one screen: driver, GPUs, NICs, verdicts, findings, exports", "gdrctl status",
     0, ROOT | FAIL_ON, command_status},
    {"topo", "[--nccl-xml [--map HOST=GUEST]...]",
     "the path from each GPU to each NIC, and the assignment",
     "gdrctl topo --nccl-xml --map 0000:19:00.0=0000:01:00.0,0000:1a:00.0=0000:02:00.0", 0,
     ROOT | OPTION_BIT(OPTION_NCCL_XML) | OPTION_BIT(OPTION_MAP), command_topo},
    {"doctor", "[--fail-on WHAT]", "all findings, with evidence and remedies",
     "gdrctl doctor --fail-on error,port-down", 0, ROOT | FAIL_ON, command_doctor},
    {"check", "[--fail-on WHAT]", "the same, from what this process can really open and use",
     "gdrctl check --fail-on warning && python train.py", 0, ROOT | FAIL_ON | TIMEOUT,
     command_check},
    {"explain", "[--here] < LOG", "the causes of a job's errors that hold on this node",
     "gdrctl explain < slurm-1234.out", 0, ROOT | FAIL_ON | TIMEOUT | OPTION_BIT(OPTION_HERE),
     command_explain},
    {"env", "LIBRARY [--gpu PCI|UUID]...", "settings for nccl, ucx, nvshmem, libfabric or mooncake",
     "eval \"$(gdrctl env nccl)\"", 1, ROOT | GPU | TIMEOUT, command_env},
    {"exec", "[--gpu PCI|UUID] -- COMMAND", "start a rank with its GPU's NICs and CPUs",
     "srun gdrctl exec -- python train.py", OPERANDS_ARE_A_COMMAND, ROOT | GPU | TIMEOUT,
     command_exec},
    {"verify", "[--share] [--gpu GPU]... [--nic NIC]...",
     "prove RDMA, or each route of sharing, by moving data", "gdrctl verify --nic mlx5_0", 0,
     OPTION_BIT(OPTION_SHARE) | GPU | OPTION_BIT(OPTION_NIC) | TIMEOUT, command_verify},
    {"diff", "DIR DIR", "what differs between two snapshots", "gdrctl diff good-node slow-node", 2,
     0, command_diff},
    {"snapshot", "DIR", "save the node in a new folder, for --root", "gdrctl snapshot saved-node",
     1, ROOT | TIMEOUT, command_snapshot},
    {"watch", "", "print the node's changes as they happen", "gdrctl watch --json", 0, 0,
     command_watch},
    {"metrics", "", "print metrics for Prometheus (operator)", "sudo gdrctl metrics", 0, ROOT,
     command_metrics},
    {"reload", "", "make gdrd read its configuration again (operator)", "sudo gdrctl reload", 0, 0,
     command_reload},
    {"rescan", "", "make gdrd read the node again (operator)", "sudo gdrctl rescan", 0, 0,
     command_rescan},
    {"put", "NAME FILE [--host|--device N]",
     "publish a file (- is standard input) as a persistent export", "gdrctl put weights model.bin",
     2, OPTION_BIT(OPTION_HOST) | OPTION_BIT(OPTION_DEVICE), command_put},
    {"get", "NAME [--wait S] [--copy] [--device N] [--output FILE]",
     "write an export's bytes to standard output", "gdrctl get weights --wait 30 | sha256sum", 1,
     OPTION_BIT(OPTION_WAIT) | OPTION_BIT(OPTION_OUTPUT) | OPTION_BIT(OPTION_COPY) |
         OPTION_BIT(OPTION_DEVICE),
     command_get},
    {"route", "NAME [--device N]", "how this process gets an export, and what blocks better ways",
     "gdrctl route weights", 1, OPTION_BIT(OPTION_DEVICE), command_route},
    {"ls", "[--all|--space S|--gpu GPU]", "list this space's exports, or others' too (operator)",
     "sudo gdrctl ls --all", 0, ANY_SPACE, command_ls},
    {"rm", "[NAME] [--all|--space S|--gpu GPU]", "withdraw an export, or all that match (operator)",
     "sudo gdrctl rm --space job:1234", OPERANDS_ONE_OR_NONE, ANY_SPACE, command_rm},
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
    [OPTION_SPACE] = {"space", required_argument, NULL, 0},
    [OPTION_COPY] = {"copy", no_argument, NULL, 0},
    [OPTION_SHARE] = {"share", no_argument, NULL, 0},
    [OPTION_HERE] = {"here", no_argument, NULL, 0},
    [OPTION_TIMEOUT] = {"timeout", required_argument, NULL, 0},
    [OPTION_NCCL_XML] = {"nccl-xml", no_argument, NULL, 0},
    [OPTION_FAIL_ON] = {"fail-on", required_argument, NULL, 0},
    [OPTION_GPU] = {"gpu", required_argument, NULL, 0},
    [OPTION_NIC] = {"nic", required_argument, NULL, 0},
    [OPTION_MAP] = {"map", required_argument, NULL, 0},
};

static void print_help(const Command *only) {
    if (only) {
        printf("Usage: gdrctl %s%s%s [--json]\n  %s\n\nExample: %s\n", only->name,
               only->usage[0] ? " " : "", only->usage, only->summary, only->example);
        return;
    }
    puts("Usage: gdrctl [--root DIR] COMMAND [--json]\n");
    FOR_EACH_ELEMENT (command, commands) {
        int width = USAGE_COLUMNS - (int)strlen(command->name);
        printf("  %s %-*s", command->name, width, command->usage);
        if ((int)strlen(command->usage) > width)
            printf("\n%*s", USAGE_COLUMNS + 3, "");
        printf("  %s\n", command->summary);
    }
    puts("\n"
         "  --json               print JSON\n"
         "  --root DIR           answer from a saved snapshot, reading nothing of this host\n"
         "  --fail-on WHAT       end with 1 on these: a severity (by default error), codes, or "
         "never\n"
         "  --timeout S          how long a driver may take in check and verify (60)\n"
         "  --socket PATH        gdrd's socket (or GDRD_SOCKET)\n"
         "  --admin-socket PATH  gdrd's operator socket (or GDRD_ADMIN_SOCKET)\n"
         "  --help, --version\n"
         "\n"
         "GDRD_KEY or GDRD_KEY_FILE chooses a shared space.\n"
         "Exit status: 0; 1 for an error finding, a name not found or a refusal; 2 if it could not "
         "ask.");
}

static const Command *find_command(const char *name) {
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(command->name, name))
            return command;
    return NULL;
}

static void take_option(Invocation *invocation, Option option, const char *value) {
    invocation->options[option] = value;
    WordList *list = &invocation->lists[option];
    char *rest = option >= OPTION_FIRST_LIST ? arena_string(&invocation->arena, value) : NULL;
    while (rest)
        *ARENA_APPEND(&invocation->arena, list->items, list->count) = strsep(&rest, ",");
}

/* The options after a command's name are that command's, with or without "--". */
static bool has_reached_a_command(const Invocation *invocation) {
    const Command *command = find_command(invocation->operands[0]);
    return command && command->operand_count == OPERANDS_ARE_A_COMMAND &&
           invocation->operand_count > 1;
}

/* Reads on after a mistake, so that --json applies to the report of it. */
static int parse_arguments(Invocation *invocation, int argc, char **argv, Error *error) {
    int r = 0;
    invocation->operands = ARENA_NEW(&invocation->arena, char *, (size_t)argc + 1);
    for (int index = 0, found; !has_reached_a_command(invocation) &&
                               (found = getopt_long(argc, argv, "-:h", options, &index)) != -1;) {
        if (found == 1)
            invocation->operands[invocation->operand_count++] = optarg;
        else if (found == 'h' || found == 0)
            take_option(invocation, found == 0 ? (Option)index : OPTION_HELP,
                        string_or(optarg, ""));
        else if (r == 0)
            r = error_set_invalid(error, "option", SEE_HELP, "the option '%s' %s", argv[optind - 1],
                                  found == ':' ? "needs a value" : "is not known");
    }
    while (optind < argc)
        invocation->operands[invocation->operand_count++] = argv[optind++];
    return r;
}

static int parse_timeout(Invocation *invocation, Error *error) {
    const char *text = invocation->options[OPTION_TIMEOUT];
    uint64_t seconds = TIMEOUT_DEFAULT_S;
    if (text && (number_parse(text, 10, &seconds) < 0 || seconds == 0 || seconds > TIMEOUT_MAX_S))
        return error_set_invalid(error, "timeout", "Give whole seconds, from 1 to a day.",
                                 "cannot use --timeout '%s'", text);
    invocation->timeout_s = (unsigned)seconds;
    return 0;
}

static int check_usage(const Command *command, const Invocation *invocation, Error *error) {
    int operand_count = (int)invocation->operand_count;
    AUTO_TEXT usage = {0};
    text_printf(&usage, "Usage: gdrctl %s %s", command->name, command->usage);
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (invocation->options[option] &&
            !((command->options | OPTIONS_OF_ALL) & OPTION_BIT(option)))
            return error_set_invalid(error, options[option].name, text_string(&usage),
                                     "%s does not take --%s", command->name, options[option].name);
    if (command->operand_count == OPERANDS_ARE_A_COMMAND)
        return operand_count > 0 ? 0
                                 : error_set_invalid(error, "argument", text_string(&usage),
                                                     "%s needs a command to run", command->name);
    int wanted =
        command->operand_count == OPERANDS_ONE_OR_NONE ? operand_count > 0 : command->operand_count;
    if (operand_count != wanted)
        return error_set_invalid(error, "argument", text_string(&usage),
                                 "%s takes %d argument%s, not %d", command->name, wanted,
                                 plural((size_t)wanted), operand_count);
    return 0;
}

static int run(Invocation *invocation, int argc, char **argv, Error *error) {
    int r = parse_arguments(invocation, argc, argv, error);
    if (r < 0)
        return r;
    const char *name = invocation->operands[0];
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
    invocation->operands++;
    invocation->operand_count--;
    r = check_usage(command, invocation, error);
    if (r == 0)
        r = parse_timeout(invocation, error);
    if (r == 0)
        r = fail_on_check(invocation, error);
    return r < 0 ? r : command->run(invocation, error);
}

int main(int argc, char **argv) {
    Invocation invocation = {0};
    Error error;
    int r = run(&invocation, argc, argv, &error);
    arena_release(&invocation.arena);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = error_set_errno(&error, errno, "write to standard output");
    if (r >= 0)
        return r;
    log_error(&error);
    if (invocation.options[OPTION_JSON])
        print_error_json(&error);
    return error_code_is_refusal(error.code) ? EXIT_NO : EXIT_COULD_NOT_ASK;
}

#include "client/gdrctl/command_line.h"

#include <getopt.h>
#include <stdio.h>

#include "client/core/deadline.h"
#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/commands/fail_on.h"
#include "common/number.h"

#define SEE_HELP "See 'gdrctl --help'."
#define USAGE_COLUMNS 34
#define OPTION_COLUMNS 17

/* Without persistence mode, starting CUDA takes some seconds for each GPU. */
#define TIMEOUT_DEFAULT_S 60
#define TIMEOUT_MAX_S 86400

#define TAKES(option) OPTION_BIT(OPTION_##option)
#define TAKES_ANY_SPACE (TAKES(ALL) | TAKES(SPACE) | TAKES(PUBLISHER) | TAKES(GPU))
#define COMMON_OPTIONS                                                                             \
    (TAKES(JSON) | TAKES(HELP) | TAKES(VERSION) | TAKES(SOCKET) | TAKES(ADMIN_SOCKET) |            \
     TAKES(DEADLINE))

typedef struct {
    const char *name;
    const char *value; /* what the help calls its value, or NULL if it takes none */
    const char *summary;
} OptionForm;

static const OptionForm option_forms[OPTION_COUNT] = {
    [OPTION_JSON] = {"json", NULL, "print JSON"},
    [OPTION_HELP] = {"help", NULL, "print this, or a command's options and an example"},
    [OPTION_VERSION] = {"version", NULL, "print the version"},
    [OPTION_SOCKET] = {"socket", "PATH", "gdrd's socket (or GDRD_SOCKET)"},
    [OPTION_ADMIN_SOCKET] = {"admin-socket", "PATH",
                             "gdrd's operator socket (or GDRD_ADMIN_SOCKET)"},
    [OPTION_DEADLINE] = {"deadline", "S",
                         "wait for gdrd at most this many seconds (or GDRD_DEADLINE)"},
    [OPTION_ROOT] = {"root", "DIR",
                     "answer from a saved snapshot, in place of this host's devices"},
    [OPTION_HOST] = {"host", NULL, "use host memory"},
    [OPTION_DEVICE] = {"device", "N", "use this CUDA device"},
    [OPTION_READ_ONLY] = {"read-only", NULL, "have importers map it for reading only"},
    [OPTION_WAIT] = {"wait", "S", "wait this many seconds for the name"},
    [OPTION_OUTPUT] = {"output", "FILE", "write to this file"},
    [OPTION_ALL] = {"all", NULL, "every space"},
    [OPTION_SPACE] = {"space", "S", "only this space, such as job:1234"},
    [OPTION_PUBLISHER] = {"publisher", "W", "only what this workload published, in any space"},
    [OPTION_BRIEF] = {"brief", NULL,
                      "print one line for each finding that fails, and nothing else"},
    [OPTION_COPY] = {"copy", NULL, "take a copy if no mapping is possible"},
    [OPTION_SHARE] = {"share", NULL, "try each way of sharing, in place of RDMA"},
    [OPTION_NCCL] = {"nccl", NULL, "with share, also load NCCL's plugin for jobs on one node"},
    [OPTION_HERE] = {"here", NULL, "the job ran on this node and in this container"},
    [OPTION_PEER] = {"peer", "SNAPSHOT", "judge the other end too, from its snapshot"},
    [OPTION_KNOWLEDGE] = {"knowledge", "DIR", "also use the errors and causes in this folder"},
    [OPTION_TIMEOUT] = {"timeout", "S", "how many seconds a driver may take (60)"},
    [OPTION_TREE] = {"tree", NULL, "draw the PCIe tree, and mark its faults"},
    [OPTION_DOT] = {"dot", NULL, "print that tree for Graphviz"},
    [OPTION_NCCL_XML] = {"nccl-xml", NULL, "print a topology file for a virtual machine"},
    [OPTION_LIBRARY_VERSION] = {"library-version", "V", "the version that the job will load"},
    [OPTION_FAIL_ON] = {"fail-on", "WHAT",
                        "end with 1 on these: a severity (error), codes, or never"},
    [OPTION_GPU] = {"gpu", "GPU", "only this GPU, by PCI address or UUID"},
    [OPTION_NIC] = {"nic", "NIC", "only this NIC, by name"},
    [OPTION_MAP] = {"map", "HOST=GUEST", "a device's PCI address here, and in the guest"},
};

static int command_verify(const Invocation *invocation, Error *error) {
    if (invocation->options[OPTION_SHARE])
        return command_verify_share(invocation, error);
    return command_verify_rdma(invocation, error);
}

static int command_env(const Invocation *invocation, Error *error) {
    if (string_equal(invocation->operands[0], "share"))
        return command_env_share(invocation, error);
    return command_env_library(invocation, error);
}

static const Command commands[] = {
    {.name = "status",
     .usage = "",
     .summary = "one screen: driver, GPUs, NICs, verdicts, findings, exports",
     .example = "gdrctl status",
     .options = TAKES(ROOT) | TAKES(FAIL_ON),
     .run = command_status},
    {.name = "topo",
     .usage = "[--tree|--dot|--nccl-xml [--map HOST=GUEST]...]",
     .summary = "the path from each GPU to each NIC, and the assignment",
     .example = "gdrctl topo --nccl-xml --map 0000:19:00.0=0000:01:00.0,0000:1a:00.0=0000:02:00.0",
     .options = TAKES(ROOT) | TAKES(TREE) | TAKES(DOT) | TAKES(NCCL_XML) | TAKES(MAP),
     .run = command_topo},
    {.name = "doctor",
     .usage = "[--fail-on WHAT] [--brief]",
     .summary = "all findings, with evidence and remedies",
     .example = "gdrctl doctor --fail-on error,port-down",
     .options = TAKES(ROOT) | TAKES(FAIL_ON) | TAKES(BRIEF),
     .run = command_doctor},
    {.name = "check",
     .usage = "[--fail-on WHAT] [--brief]",
     .summary = "the same, from what this process can really open and use",
     .example = "gdrctl check --fail-on warning && python train.py",
     .options = TAKES(ROOT) | TAKES(FAIL_ON) | TAKES(BRIEF) | TAKES(TIMEOUT),
     .run = command_check},
    {.name = "explain",
     .usage = "[--here] [LOG]...",
     .summary = "the causes of a job's errors that hold on this node",
     .example = "gdrctl explain slurm-1234.out",
     .operand_count = OPERANDS_ANY_NUMBER,
     .options = TAKES(ROOT) | TAKES(FAIL_ON) | TAKES(TIMEOUT) | TAKES(HERE) | TAKES(PEER) |
                TAKES(KNOWLEDGE),
     .run = command_explain},
    {.name = "env",
     .usage = "LIBRARY [--gpu PCI|UUID]... | share [--nccl]",
     .summary = "settings for nccl, ucx, nvshmem, libfabric, mooncake or share",
     .example = "eval \"$(gdrctl env nccl)\"",
     .operand_count = 1,
     .options = TAKES(ROOT) | TAKES(GPU) | TAKES(LIBRARY_VERSION) | TAKES(TIMEOUT) | TAKES(NCCL),
     .run = command_env},
    {.name = "exec",
     .usage = "[--gpu PCI|UUID] -- COMMAND",
     .summary = "start a rank with its GPU's NICs and CPUs",
     .example = "srun gdrctl exec -- python train.py",
     .operand_count = OPERANDS_ARE_A_COMMAND,
     .options = TAKES(ROOT) | TAKES(GPU) | TAKES(TIMEOUT),
     .run = command_exec},
    {.name = "share",
     .usage = "[--nccl] -- COMMAND",
     .summary = "run a program so that its CUDA IPC works between containers",
     .example = "gdrctl share -- python serve.py",
     .operand_count = OPERANDS_ARE_A_COMMAND,
     .options = TAKES(NCCL),
     .run = command_share},
    {.name = "verify",
     .usage = "[--share] [--gpu GPU]... [--nic NIC]...",
     .summary = "prove RDMA, or each way of sharing, by moving data",
     .example = "gdrctl verify --nic mlx5_0",
     .options = TAKES(SHARE) | TAKES(GPU) | TAKES(NIC) | TAKES(TIMEOUT),
     .run = command_verify},
    {.name = "baseline",
     .usage = "",
     .summary = "a configuration that holds other nodes to this one",
     .example = "gdrctl baseline >baseline.conf",
     .options = TAKES(ROOT),
     .run = command_baseline},
    {.name = "diff",
     .usage = "SNAPSHOT SNAPSHOT",
     .summary = "what differs between two snapshots",
     .example = "gdrctl diff good-node slow-node",
     .operand_count = 2,
     .run = command_diff},
    {.name = "fleet",
     .usage = "SNAPSHOT...",
     .summary = "the nodes that differ from most of their type, or have a fault",
     .example = "gdrctl fleet snapshots/*.tar",
     .operand_count = OPERANDS_ONE_OR_MORE,
     .run = command_fleet},
    {.name = "snapshot",
     .usage = "DIR|FILE.tar|-",
     .summary = "save the node in a new folder or archive, or on standard output",
     .example = "ssh node-a gdrctl snapshot - >node-a.tar",
     .operand_count = 1,
     .options = TAKES(ROOT) | TAKES(TIMEOUT),
     .run = command_snapshot},
    {.name = "watch",
     .usage = "",
     .summary = "print the node's changes as they happen",
     .example = "gdrctl watch --json",
     .run = command_watch},
    {.name = "metrics",
     .usage = "",
     .summary = "print metrics for Prometheus (operator)",
     .example = "sudo gdrctl metrics",
     .options = TAKES(ROOT),
     .run = command_metrics},
    {.name = "reload",
     .usage = "",
     .summary = "make gdrd read its configuration again (operator)",
     .example = "sudo gdrctl reload",
     .run = command_reload},
    {.name = "rescan",
     .usage = "",
     .summary = "make gdrd read the node again (operator)",
     .example = "sudo gdrctl rescan",
     .run = command_rescan},
    {.name = "put",
     .usage = "NAME FILE [--host|--device N] [--read-only]",
     .summary = "publish a file (- is standard input) as a persistent export",
     .example = "gdrctl put weights model.bin",
     .operand_count = 2,
     .options = TAKES(HOST) | TAKES(DEVICE) | TAKES(READ_ONLY),
     .run = command_put},
    {.name = "get",
     .usage = "NAME [--wait S] [--copy] [--device N] [--output FILE]",
     .summary = "write an export's bytes to standard output",
     .example = "gdrctl get weights --wait 30 | sha256sum",
     .operand_count = 1,
     .options = TAKES(WAIT) | TAKES(OUTPUT) | TAKES(COPY) | TAKES(DEVICE),
     .run = command_get},
    {.name = "route",
     .usage = "NAME [--device N]",
     .summary = "how this process gets an export, and what blocks better ways",
     .example = "gdrctl route weights",
     .operand_count = 1,
     .options = TAKES(DEVICE),
     .run = command_route},
    {.name = "ls",
     .usage = "[--all|--space S|--publisher W|--gpu GPU]",
     .summary = "list this space's exports, or others' too (operator)",
     .example = "sudo gdrctl ls --all",
     .options = TAKES_ANY_SPACE,
     .run = command_ls},
    {.name = "rm",
     .usage = "[NAME] [--all|--space S|--publisher W|--gpu GPU]",
     .summary = "withdraw an export, or all that match (operator)",
     .example = "sudo gdrctl rm --space job:1234",
     .operand_count = OPERANDS_ONE_OR_NONE,
     .options = TAKES_ANY_SPACE,
     .run = command_rm},
    {.name = "keygen",
     .usage = "",
     .summary = "print a new key; workloads that hold it share a space",
     .example = "export GDRD_KEY=$(gdrctl keygen)",
     .run = command_keygen},
};

static const Command *command_find(const char *name) {
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(command->name, name))
            return command;
    return NULL;
}

static void add_option(Invocation *invocation, Option option, const char *value) {
    invocation->options[option] = value;
    if (option < OPTION_FIRST_REPEATED)
        return;
    WordList *list = &invocation->lists[option];
    const char *separators = option >= OPTION_FIRST_LIST ? "," : "";
    for (char *rest = arena_string(&invocation->arena, value); rest;)
        *ARENA_APPEND(&invocation->arena, list->items, list->count) = strsep(&rest, separators);
}

/* In "gdrctl exec python -h", the words from "python" on are that program's, even without "--". */
static bool has_reached_program(const Invocation *invocation) {
    const Command *command = command_find(invocation->operands[0]);
    return command && command->operand_count == OPERANDS_ARE_A_COMMAND &&
           invocation->operand_count > 1;
}

/* Sorts the words into options and operands, of which the first is the command's name. It reads on
 * after a mistake, and returns the first. */
static int read_words(Invocation *invocation, int argc, char **argv, Error *error) {
    /* With the leading '-', getopt_long() returns each operand in its place, as this value. With
     * the ':', it prints no errors of its own. */
    static const char short_options[] = "-:h";
    enum {
        FOUND_LONG_OPTION = 0,
        FOUND_OPERAND = 1
    };
    struct option long_options[OPTION_COUNT + 1] = {0};
    for (Option option = 0; option < OPTION_COUNT; option++) {
        long_options[option].name = option_forms[option].name;
        long_options[option].has_arg = option_forms[option].value ? required_argument : no_argument;
    }

    invocation->operands = ARENA_NEW(&invocation->arena, char *, (size_t)argc + 1);
    int first_mistake = 0;
    optind = 0; /* This makes getopt_long() start afresh. */
    while (!has_reached_program(invocation)) {
        int index = 0;
        /* getopt_long() stays on a word such as -nccl until it has read the last letter. */
        const char *word = argv[optind > 0 ? optind : 1];
        int found = getopt_long(argc, argv, short_options, long_options, &index);
        if (found == -1)
            break;
        if (found == FOUND_OPERAND)
            invocation->operands[invocation->operand_count++] = optarg;
        else if (found == FOUND_LONG_OPTION)
            add_option(invocation, (Option)index, string_or(optarg, ""));
        else if (found == 'h')
            add_option(invocation, OPTION_HELP, "");
        else if (first_mistake == 0)
            first_mistake = error_set_invalid(error, "option", SEE_HELP, "the option '%s' %s", word,
                                              found == ':' ? "needs a value" : "is not known");
    }
    while (optind < argc)
        invocation->operands[invocation->operand_count++] = argv[optind++];
    return first_mistake;
}

static const char *format_usage(Arena *arena, const Command *command) {
    return arena_printf(arena, "Usage: gdrctl %s %s", command->name, command->usage);
}

static int check_options(const Command *command, Invocation *invocation, Error *error) {
    OptionSet allowed = command->options | COMMON_OPTIONS;
    for (Option option = 0; option < OPTION_COUNT; option++)
        if (invocation->options[option] && !(allowed & OPTION_BIT(option)))
            return error_set_invalid(
                error, option_forms[option].name, format_usage(&invocation->arena, command),
                "%s does not take --%s", command->name, option_forms[option].name);
    if (invocation->options[OPTION_BRIEF] && invocation->options[OPTION_JSON])
        return error_set_invalid(error, "brief", "Leave one of them out.",
                                 "--brief cannot be combined with --json");
    if (invocation->lists[OPTION_PEER].count > 1)
        return error_set_invalid(error, "peer", "Run the command once for each peer.",
                                 "--peer can be given only once");
    return 0;
}

static int check_operands(const Command *command, Invocation *invocation, Error *error) {
    const char *usage = format_usage(&invocation->arena, command);
    size_t count = invocation->operand_count;
    if (command->operand_count == OPERANDS_ANY_NUMBER)
        return 0;
    if (command->operand_count == OPERANDS_ARE_A_COMMAND) {
        if (count == 0)
            return error_set_invalid(error, "argument", usage, "%s needs a command to run",
                                     command->name);
        return 0;
    }
    if (command->operand_count == OPERANDS_ONE_OR_MORE) {
        if (count == 0)
            return error_set_invalid(error, "argument", usage, "%s takes at least 1 argument",
                                     command->name);
        return 0;
    }
    size_t wanted = command->operand_count == OPERANDS_ONE_OR_NONE ? u64_min(count, 1)
                                                                   : (size_t)command->operand_count;
    if (count != wanted)
        return error_set_invalid(error, "argument", usage, "%s takes %zu argument%s, not %zu",
                                 command->name, wanted, plural(wanted), count);
    return 0;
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

static int parse_deadline(Invocation *invocation, Error *error) {
    const char *text = invocation->options[OPTION_DEADLINE];
    if (text)
        return deadline_parse(text, "--deadline", &invocation->deadline_ms, error);
    return deadline_load_from_environment(&invocation->deadline_ms, error);
}

int command_line_parse(int argc, char **argv, Invocation *invocation, const Command **ret,
                       Error *error) {
    int r = read_words(invocation, argc, argv, error);
    if (r < 0)
        return r;
    const char *name = invocation->operands[0];
    if (string_equal(name, "help")) {
        add_option(invocation, OPTION_HELP, "");
        name = invocation->operands[1];
    }
    const Command *command = command_find(name);
    if (invocation->options[OPTION_HELP] || invocation->options[OPTION_VERSION]) {
        *ret = command;
        return 0;
    }
    if (!name)
        return error_set_invalid(error, "command", "Try 'gdrctl status', or 'gdrctl --help'.",
                                 "no command was given");
    if (!command)
        return error_set_invalid(error, "command", SEE_HELP, "there is no command '%s'", name);

    invocation->operands++;
    invocation->operand_count--;
    r = check_options(command, invocation, error);
    if (r < 0)
        return r;
    r = check_operands(command, invocation, error);
    if (r < 0)
        return r;
    r = parse_timeout(invocation, error);
    if (r < 0)
        return r;
    r = parse_deadline(invocation, error);
    if (r < 0)
        return r;
    /* The knowledge has more codes, so a command that loads it checks --fail-on itself. */
    r = command->options & TAKES(KNOWLEDGE) ? 0 : fail_on_check(invocation, &(StringSet){0}, error);
    if (r < 0)
        return r;
    *ret = command;
    return 0;
}

/* The summary starts after `columns`, or on a line of its own if the name and usage need more. */
static void print_help_row(const char *name, const char *usage, int columns, const char *summary) {
    int width = columns - (int)strlen(name);
    printf("%s %-*s", name, width, usage);
    if ((int)strlen(usage) > width)
        printf("\n%*s", columns + 3, "");
    printf("  %s\n", summary);
}

static void print_options(OptionSet options) {
    for (Option option = 0; option < OPTION_COUNT; option++) {
        const OptionForm *form = &option_forms[option];
        if (!(options & OPTION_BIT(option)))
            continue;
        fputs("  --", stdout);
        print_help_row(form->name, string_or(form->value, ""), OPTION_COLUMNS, form->summary);
    }
}

static void print_overview(void) {
    puts("Usage: gdrctl [--root DIR] COMMAND [--json]\n");
    FOR_EACH_ELEMENT (command, commands) {
        fputs("  ", stdout);
        print_help_row(command->name, command->usage, USAGE_COLUMNS, command->summary);
    }
    putchar('\n');
    print_options(COMMON_OPTIONS | TAKES(ROOT));
    puts("\nGDRD_KEY or GDRD_KEY_FILE chooses a shared space.\n"
         "Exit status: 0; 1 for an error finding, a name not found or a refusal; 2 if it could not "
         "ask.");
}

void command_line_print_help(const Command *command) {
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: gdrctl %s%s%s [--json]\n  %s\n\n", command->name, command->usage[0] ? " " : "",
           command->usage, command->summary);
    print_options(command->options);
    printf("%sExample: %s\n", command->options ? "\n" : "", command->example);
}

/* What a command is given once the command line has been parsed, and what it returns. */
#pragma once

#include "common/error.h"
#include "common/program/arena.h"

enum {
    EXIT_YES = 0,
    EXIT_NO = 1, /* an error finding, a name not found, a refusal */
    EXIT_COULD_NOT_ASK = 2,
};

/* --help lists the options in this order. command_line.c has their names. */
typedef enum {
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_SOCKET,
    OPTION_ADMIN_SOCKET,
    OPTION_DEADLINE,
    OPTION_ROOT,
    OPTION_HOST,
    OPTION_DEVICE,
    OPTION_READ_ONLY,
    OPTION_WAIT,
    OPTION_OUTPUT,
    OPTION_ALL,
    OPTION_SPACE,
    OPTION_PUBLISHER,
    OPTION_BRIEF,
    OPTION_COPY,
    OPTION_SHARE,
    OPTION_NCCL,
    OPTION_HERE,
    OPTION_TIMEOUT,
    OPTION_TREE,
    OPTION_DOT,
    OPTION_NCCL_XML,
    OPTION_LIBRARY_VERSION,
    /* The options from here on keep every value that is given. */
    OPTION_FIRST_REPEATED,
    OPTION_PEER = OPTION_FIRST_REPEATED,
    OPTION_KNOWLEDGE,
    /* Those from here on also take lists with commas. */
    OPTION_FIRST_LIST,
    OPTION_FAIL_ON = OPTION_FIRST_LIST,
    OPTION_GPU,
    OPTION_NIC,
    OPTION_MAP,
    OPTION_COUNT,
} Option;

typedef struct {
    const char **items;
    size_t count;
} WordList;

typedef struct {
    Arena arena;
    /* The last value of each option: NULL if it was not given, and "" if it takes none. */
    const char *options[OPTION_COUNT];
    WordList lists[OPTION_COUNT]; /* all values, from OPTION_FIRST_REPEATED on */
    char **operands;              /* those after the command's name; ends with NULL */
    size_t operand_count;
    unsigned timeout_s;   /* for each child process that calls a driver */
    uint64_t deadline_ms; /* how long to wait for gdrd in all; or 0 */
} Invocation;

/* Returns the exit status, or fills `error` and returns a negative errno. main() then reports the
 * error, and chooses the status by its code. */
typedef int CommandHandler(const Invocation *invocation, Error *error);

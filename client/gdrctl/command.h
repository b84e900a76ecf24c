/* gdrctl's commands. */
#pragma once

#include "common/error.h"

enum {
    EXIT_YES = 0,
    EXIT_NO = 1, /* an error finding, a name not found, a refusal */
    EXIT_COULD_NOT_ASK = 2,
};

typedef enum {
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_SOCKET,
    OPTION_ADMIN_SOCKET,
    OPTION_ROOT,
    OPTION_HOST,
    OPTION_DEVICE,
    OPTION_WAIT,
    OPTION_OUTPUT,
    OPTION_ALL,
    OPTION_COUNT,
} Option;

#define OPTION_BIT(option) (1U << (option))

typedef struct {
    const char *options[OPTION_COUNT]; /* NULL if not given; "" for one that takes no value */
    char **operands;
} Invocation;

/* Returns EXIT_YES or EXIT_NO, or a negative errno. */
typedef int CommandHandler(const Invocation *invocation, Error *error);

typedef struct {
    const char *name;
    const char *usage;
    const char *summary;
    const char *example;
    int operand_count;
    unsigned options; /* beyond those that every command takes */
    CommandHandler *run;
} Command;

CommandHandler command_status;
CommandHandler command_topo;
CommandHandler command_doctor;
CommandHandler command_snapshot;
CommandHandler command_rescan;
CommandHandler command_put;
CommandHandler command_get;
CommandHandler command_ls;
CommandHandler command_rm;
CommandHandler command_keygen;

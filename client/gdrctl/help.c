#include "client/gdrctl/help.h"

#include <stdio.h>

#define USAGE_COLUMNS 34
#define OPTION_COLUMNS 17

static void print_row(const char *name, const char *usage, int columns, const char *summary) {
    int width = columns - (int)strlen(name);
    printf("%s %-*s", name, width, usage);
    if ((int)strlen(usage) > width)
        printf("\n%*s", columns + 3, "");
    printf("  %s\n", summary);
}

static void print_option(Option option) {
    const OptionForm *form = &option_forms[option];
    fputs("  --", stdout);
    print_row(form->name, string_or(form->value, ""), OPTION_COLUMNS, form->summary);
}

static void print_command(const Command *command) {
    printf("Usage: gdrctl %s%s%s [--json]\n  %s\n\n", command->name, command->usage[0] ? " " : "",
           command->usage, command->summary);
    for (Option option = OPTION_ROOT; option < OPTION_COUNT; option++)
        if (command_takes(command, option))
            print_option(option);
    printf("%sExample: %s\n", command->options ? "\n" : "", command->example);
}

void print_help(const Command *command) {
    if (command) {
        print_command(command);
        return;
    }
    puts("Usage: gdrctl [--root DIR] COMMAND [--json]\n");
    FOR_EACH (listed, commands, command_count) {
        fputs("  ", stdout);
        print_row(listed->name, listed->usage, USAGE_COLUMNS, listed->summary);
    }
    putchar('\n');
    for (Option option = 0; option <= OPTION_ROOT; option++)
        print_option(option);
    puts("\nGDRD_KEY or GDRD_KEY_FILE chooses a shared space.\n"
         "Exit status: 0; 1 for an error finding, a name not found or a refusal; 2 if it could not "
         "ask.");
}

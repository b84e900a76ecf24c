/* `share` runs a program with gdrd's preload, and `env share` prints the same variables for a shell
 * or an image. share_settings.h chooses them. */
#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/executable.h"
#include "client/gdrctl/json_tree.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/output.h"
#include "client/gdrctl/share_settings.h"
#include "common/program/log.h"
#include "proto/io.gdrd.node.h"

static int choose_settings(const Invocation *invocation, ShareSettings *settings, Error *error) {
    int r = share_settings_add_preload(settings, error);
    if (r < 0)
        return r;
    r = invocation->options[OPTION_NCCL] ? share_settings_add_nccl_plugin(settings, error) : 0;
    if (r < 0)
        return r;
    /* Otherwise the option would be accepted, and the program would use another gdrd. */
    if (invocation->options[OPTION_SOCKET])
        *ARENA_APPEND(settings->arena, settings->variables, settings->variable_count) =
            (Variable){"GDRD_SOCKET", invocation->options[OPTION_SOCKET]};
    FOR_EACH (note, settings->notes, settings->note_count)
        log_line(LOG_LEVEL_WARNING, "%s", *note);
    return 0;
}

int command_share(const Invocation *invocation, Error *error) {
    AUTO_ARENA arena = {0};
    ShareSettings settings = {.arena = &arena};
    int r = choose_settings(invocation, &settings, error);
    if (r < 0)
        return r;
    r = share_settings_apply(&settings, error);
    if (r < 0)
        return r;
    const char *obstacle = executable_find_preload_obstacle(&arena, invocation->operands[0]);
    if (obstacle)
        log_line(LOG_LEVEL_WARNING, "%s", obstacle);
    return executable_become(invocation->operands);
}

static void print_settings_as_json(const ShareSettings *settings) {
    AUTO_JSON *result = object_new();
    json_object *variables = field_add_object(result, FIELD_ENV);
    FOR_EACH (variable, settings->variables, settings->variable_count)
        field_set_string(variables, map_key(variable->name), variable->value);
    field_set_strings(result, FIELD_NOTES, settings->notes, settings->note_count);
    print_json(result);
}

int command_env_share(const Invocation *invocation, Error *error) {
    const char *const *options = invocation->options;
    if (options[OPTION_ROOT] || options[OPTION_GPU] || options[OPTION_LIBRARY_VERSION])
        return error_set_invalid(error, "option", "Usage: gdrctl env share [--nccl]",
                                 "env share does not take --root, --gpu or --library-version");
    AUTO_ARENA arena = {0};
    ShareSettings settings = {.arena = &arena};
    int r = choose_settings(invocation, &settings, error);
    if (r < 0)
        return r;
    if (options[OPTION_JSON])
        print_settings_as_json(&settings);
    else
        FOR_EACH (variable, settings.variables, settings.variable_count)
            print_shell_export(variable->name, variable->value);
    return EXIT_YES;
}

/* env and exec apply the settings that gdrd chooses for a job. env prints a library's variables for
 * a shell. exec sets those of all libraries, binds itself to the CPUs near the GPU, and becomes the
 * rank's process.
 *
 * exec never changes a variable that the user has set. But its own variables are inherited too, by
 * the workers that a task starts and by steps on other nodes, for which they are wrong. So it lists
 * them in GDRD_SETTINGS, and a later exec first takes back those that are unchanged. */
#include <ctype.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "client/core/environment.h"
#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/executable.h"
#include "client/gdrctl/launcher.h"
#include "client/gdrctl/own_view.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/output.h"
#include "client/gdrctl/varlink_session.h"
#include "common/program/log.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/library_variables.h"

/* It holds NAME=VALUE for each variable, with spaces between them. No value has a space. */
#define OWN_SETTINGS_VARIABLE "GDRD_SETTINGS"

/* A name goes to a shell unquoted, so it must not hold anything that the shell would interpret. */
static bool is_variable_name(const char *name) {
    return isupper((unsigned char)name[0]) &&
           name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")] == '\0';
}

/* Completes and sends a request for GetSettings, and logs the notes in its reply. */
static int ask_settings(const Invocation *invocation, Writer *request, unsigned asks,
                        json_object **ret, Error *error) {
    const WordList *gpus = &invocation->lists[OPTION_GPU];
    writer_strings(request, FIELD_GPUS, gpus->items, gpus->count);
    int r = own_view_write(request, invocation, asks, error);
    if (r < 0)
        return r;
    r = varlink_call_node(invocation, request, ret, error);
    if (r < 0)
        return r;
    if (!field_object(*ret, FIELD_ENV))
        return error_set_odd_reply(error, FIELD_ENV.name);
    json_object_object_foreach (field(*ret, FIELD_ENV), name, value)
        if (!is_variable_name(name) || !value_string(value))
            return error_set_odd_reply(error, "a proper variable");
    FOR_EACH_JSON (note, field(*ret, FIELD_NOTES))
        log_line(LOG_LEVEL_INFO, "%s", string_or(value_string(note), ""));
    return 0;
}

int command_env_library(const Invocation *invocation, Error *error) {
    AUTO_WRITER request = {0};
    AUTO_JSON *reply = NULL;
    if (invocation->options[OPTION_NCCL])
        return error_set_invalid(error, "nccl", "'gdrctl env share --nccl' is for NCCL's plugin.",
                                 "env %s does not take --nccl", invocation->operands[0]);
    writer_begin_call(&request, METHOD_NODE_GET_SETTINGS, false);
    writer_string(&request, FIELD_LIBRARY, invocation->operands[0]);
    if (invocation->options[OPTION_LIBRARY_VERSION])
        writer_string(&request, FIELD_VERSION, invocation->options[OPTION_LIBRARY_VERSION]);
    environment_write(&request, invocation->options[OPTION_ROOT]);
    int r = ask_settings(invocation, &request, 0, &reply, error);
    if (r < 0)
        return r;
    json_object *variables = field(reply, FIELD_ENV);
    /* These two fields are only for exec. */
    field_remove(reply, FIELD_GPU);
    field_remove(reply, FIELD_CPUS);
    if (invocation->options[OPTION_JSON]) {
        print_json(reply);
    } else {
        json_object_object_foreach (variables, name, value)
            print_shell_export(name, value_string(value));
    }
    bool has_nics =
        json_object_object_length(variables) > 0 || field_is_true(reply, FIELD_HAS_NICS);
    return has_nics ? EXIT_YES : EXIT_NO;
}

static void take_back_own_settings(void) {
    AUTO_FREE char *list = strdup(string_or(getenv(OWN_SETTINGS_VARIABLE), ""));
    char *rest = list;
    for (char *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        if (value && string_equal(getenv(name), value))
            unsetenv(name);
    }
    unsetenv(OWN_SETTINGS_VARIABLE);
}

static int apply_settings(json_object *variables, Error *error) {
    AUTO_TEXT list = {0};
    json_object_object_foreach (variables, name, value) {
        if (getenv(name))
            continue;
        if (setenv(name, value_string(value), true) < 0)
            return error_set_errno(error, errno, "set %s", name);
        text_separate(&list, " ");
        text_printf(&list, "%s=%s", name, value_string(value));
    }
    if (list.length > 0 && setenv(OWN_SETTINGS_VARIABLE, text_string(&list), true) < 0)
        return error_set_errno(error, errno, "set " OWN_SETTINGS_VARIABLE);
    return 0;
}

static int write_rank_and_environment(Writer *request, const Invocation *invocation, Error *error) {
    LocalRank rank;
    int r = launcher_local_rank(&rank, error);
    if (r < 0)
        return r;
    if (rank.is_known)
        writer_uint(request, FIELD_RANK, rank.number);
    char count[24];
    snprintf(count, sizeof count, "%" PRIu64, rank.count);
    writer_begin_object(request, FIELD_ENVIRONMENT);
    environment_write_fields(request, invocation->options[OPTION_ROOT]);
    writer_string(request, map_key(VARIABLE_RANK_COUNT), count);
    writer_end_object(request);
    return 0;
}

/* Reads a list such as "0-15,32-47". */
static bool parse_cpus(const char *list, cpu_set_t *ret) {
    CPU_ZERO(ret);
    for (char *at = (char *)list; isdigit((unsigned char)*at); at++) {
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, ret);
        if (*at != ',')
            return *at == '\0';
    }
    return false;
}

/* Tells whether a rank can spare its allowed CPUs that are not `near`, and keep only `kept`. If it
 * may use every near CPU, the launcher has left placing it to others. If not, the launcher has
 * chosen its CPUs, and it would lose more by giving up most of them than it gains by being near. */
static bool can_spare_far_cpus(const cpu_set_t *allowed, const cpu_set_t *near,
                               const cpu_set_t *kept) {
    if (CPU_EQUAL(kept, allowed))
        return true;
    return (uint64_t)CPU_COUNT(kept) >= launcher_cpu_count() &&
           (CPU_EQUAL(kept, near) || 2 * CPU_COUNT(kept) >= CPU_COUNT(allowed));
}

/* This only narrows the set of CPUs that the launcher or the container has allowed. A rank that
 * cannot be bound still runs. */
static void bind_to_cpus(const char *cpus, const char *gpu) {
    cpu_set_t near;
    cpu_set_t allowed;
    cpu_set_t kept;
    if (!cpus || !parse_cpus(cpus, &near) || sched_getaffinity(0, sizeof allowed, &allowed) < 0) {
        log_line(LOG_LEVEL_INFO, "the rank is not bound: which CPUs are near GPU %s is unknown",
                 gpu);
        return;
    }
    CPU_AND(&kept, &near, &allowed);
    if (!can_spare_far_cpus(&allowed, &near, &kept) || sched_setaffinity(0, sizeof kept, &kept) < 0)
        log_line(LOG_LEVEL_WARNING,
                 "the rank is not bound: only %d of its %d CPUs are near GPU %s (%s)",
                 CPU_COUNT(&kept), CPU_COUNT(&allowed), gpu, cpus);
}

int command_exec(const Invocation *invocation, Error *error) {
    AUTO_WRITER request = {0};
    AUTO_JSON *reply = NULL;
    size_t gpu_count = invocation->lists[OPTION_GPU].count;
    if (gpu_count > 1)
        return error_set_invalid(error, "gpu", "Start one command for each.",
                                 "a rank has one GPU, not %zu", gpu_count);
    writer_begin_call(&request, METHOD_NODE_GET_SETTINGS, false);
    take_back_own_settings();
    int r = write_rank_and_environment(&request, invocation, error);
    if (r < 0)
        return r;
    /* Without --gpu, gdrd picks the rank's GPU from those that CUDA shows this process. In an image
     * without libibverbs, a library may be working over TCP, and must not be limited to RDMA. */
    unsigned asks = VIEW_ASKS_VERBS | (gpu_count == 0 ? VIEW_ASKS_CUDA : 0);
    r = ask_settings(invocation, &request, asks, &reply, error);
    if (r < 0)
        return r;
    r = apply_settings(field(reply, FIELD_ENV), error);
    if (r < 0)
        return r;
    if (field_string(reply, FIELD_GPU))
        bind_to_cpus(field_string(reply, FIELD_CPUS), field_string(reply, FIELD_GPU));
    return executable_become(invocation->operands);
}

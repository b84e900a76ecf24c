#include "client/gdrctl/share_settings.h"

#include <fnmatch.h>
#include <strings.h>

#include "client/core/environment.h"
#include "common/program/program.h"
#include "proto/types/nccl_plugin.h"
#include "proto/types/software.h"

/* The loader splits LD_PRELOAD at these, and has no way to quote them. */
#define PRELOAD_SEPARATORS " :"
#define NOT_USED "NCCL will not use gdrd's plugin, because %s %s. Unset that to use the plugin."

typedef struct {
    const char *name;
    const char *value;
    /* This completes the sentence "With this one, ...", which is said of a user's own value. It is
     * NULL if any value that leaves NCCL on the plugin will do. */
    const char *harm;
    bool (*accepts)(const char *value); /* NULL if only `value` does no harm */
} PluginSetting;

static bool is_positive(const char *value) {
    return strtoll(value, NULL, 0) > 0;
}

static const PluginSetting plugin_settings[] = {
    {"NCCL_NET", .value = NCCL_PLUGIN_NET_NAME},
    {"NCCL_NET_PLUGIN_REF_COUNT", "1",
     .harm = "NCCL 2.27 to 2.29 drop the plugin with the last communicator",
     .accepts = is_positive},
    {"NCCL_NET_GDR_LEVEL", "SYS", .harm = "NCCL gives the plugin host memory, which is slow"},
    {"NCCL_CUMEM_ENABLE", "1", .harm = "NCCL's buffers cannot be exported to the relay"},
    {NCCL_PROTO_VARIABLE, NCCL_PLUGIN_PROTOCOLS,
     .harm = "the job fails, because NCCL might use LL128, which can corrupt data",
     .accepts = nccl_proto_is_safe},
    {"NCCL_NCHANNELS_PER_NET_PEER", "4", .harm = "send and receive hang unless every rank has it"},
    {"NCCL_BUFFSIZE", .value = "16777216"},
    {"NCCL_ALGO", .value = "Ring"},
    {"NCCL_THREAD_THRESHOLDS", .value = "128 -2 4096 128 -2 4096"},
    {"NCCL_P2P_NET_CHUNKSIZE", .value = "1048576"},
    {"NCCL_LOCAL_REGISTER", "0", .harm = "ranks may disagree on which buffers are registered"},
    {"NCCL_GRAPH_REGISTER", "0", .harm = "ranks may disagree on which buffers are registered"},
};

/* What the user has set one of NCCL's variables to. */
typedef struct {
    const char *value; /* NULL if it is unset or empty */
    const char *quote; /* NAME=VALUE, with the file if it is from one */
} Choice;

static void add_variable(ShareSettings *settings, const char *name, const char *value) {
    *ARENA_APPEND(settings->arena, settings->variables, settings->variable_count) =
        (Variable){name, arena_string(settings->arena, value)};
}

static void add_note(ShareSettings *settings, const char *note) {
    *ARENA_APPEND(settings->arena, settings->notes, settings->note_count) = note;
}

/* A path that was inherited from outside a container may lead nowhere inside it. */
static bool lists_library(Arena *arena, const char *list, const char *separators,
                          const char *library) {
    char *rest = arena_string(arena, list);
    for (const char *item; (item = strsep(&rest, separators));)
        if (string_equal(basename(item), library) &&
            (!strchr(item, '/') || access(item, R_OK) == 0))
            return true;
    return false;
}

/* Returns the length of the list's first item if that is a sanitizer's runtime, or else 0. */
static size_t measure_leading_sanitizer(Arena *arena, const char *list) {
    size_t length = strspn(list, PRELOAD_SEPARATORS);
    length += strcspn(list + length, PRELOAD_SEPARATORS);
    const char *item = arena_copy(arena, list, length);
    const char *name = basename(item + strspn(item, PRELOAD_SEPARATORS));
    return fnmatch("lib*san.so*", name, 0) == 0 || string_after(name, "libclang_rt.") ? length : 0;
}

int share_settings_add_preload(ShareSettings *settings, Error *error) {
    const char *others = string_or(getenv("LD_PRELOAD"), "");
    if (lists_library(settings->arena, others, PRELOAD_SEPARATORS, PRELOAD_LIBRARY)) {
        add_variable(settings, "LD_PRELOAD", others);
        return 0;
    }
    char path[PATH_MAX];
    int r = program_find_library("client/preload", PRELOAD_LIBRARY, path, error);
    if (r < 0)
        return r;
    if (strpbrk(path, PRELOAD_SEPARATORS))
        return error_set(error, ERROR_SYSTEM,
                         "Move gdrd to a folder without them. Or put the library's folder on "
                         "LD_LIBRARY_PATH, and set LD_PRELOAD=" PRELOAD_LIBRARY ".",
                         "LD_PRELOAD cannot name '%s', because the path has a blank or a colon",
                         path);
    /* Ours goes first, because an earlier preload that wraps dlsym() or syscall() can hide calls
     * from it. But a sanitizer's runtime insists on that place. */
    size_t before = measure_leading_sanitizer(settings->arena, others);
    const char *after = others + before + strspn(others + before, PRELOAD_SEPARATORS);
    add_variable(settings, "LD_PRELOAD",
                 arena_printf(settings->arena, "%.*s%s%s%s%s", (int)before, others,
                              before > 0 ? ":" : "", path, after[0] ? ":" : "", after));
    return 0;
}

static Choice find_choice(Arena *arena, const char *name) {
    AUTO_TEXT value = {0};
    AUTO_TEXT file = {0};
    environment_find_nccl(name, &value, &file);
    if (value.length == 0)
        return (Choice){0};
    return (Choice){arena_text(arena, &value),
                    arena_printf(arena, "%s=%s%s%s", name, text_string(&value),
                                 file.length > 0 ? " in " : "", text_string(&file))};
}

/* NCCL takes a list of paths, files and names, and uses the first plugin in it that starts. */
static bool lists_plugin(Arena *arena, const char *list) {
    return lists_library(arena, list, ",", NCCL_PLUGIN_FILE) ||
           lists_library(arena, list, ",", NCCL_PLUGIN_NET_NAME);
}

/* Returns whether the user's choice keeps NCCL from the plugin, and then adds a note. */
static bool note_other_plugins(ShareSettings *settings, Choice plugins) {
    if (!plugins.value || lists_plugin(settings->arena, plugins.value))
        return false;
    bool has_name = strstr(plugins.value, "/" NCCL_PLUGIN_FILE);
    add_note(settings, arena_printf(settings->arena, NOT_USED, plugins.quote,
                                    has_name ? "names a file that cannot be read here"
                                             : "chooses otherwise"));
    return true;
}

/* The same, for the choice of a network. */
static bool note_other_network(ShareSettings *settings) {
    Choice network = find_choice(settings->arena, "NCCL_NET");
    if (!network.value || strcasecmp(network.value, NCCL_PLUGIN_NET_NAME) == 0)
        return false;
    add_note(settings, arena_printf(settings->arena, NOT_USED, network.quote, "chooses otherwise"));
    return true;
}

static int add_plugin_path(ShareSettings *settings, Error *error) {
    char path[PATH_MAX];
    int r = program_find_library("client/nccl", NCCL_PLUGIN_FILE, path, error);
    if (r < 0)
        return r;
    if (strchr(path, ','))
        return error_set(error, ERROR_SYSTEM, "Move gdrd to a folder without one.",
                         "NCCL_NET_PLUGIN cannot name '%s', because the path has a comma", path);
    add_variable(settings, NCCL_PLUGIN_PATH_VARIABLE, path);
    return 0;
}

static bool is_harmless(const PluginSetting *setting, const char *value) {
    if (setting->accepts)
        return setting->accepts(value);
    return !setting->harm || strcasecmp(value, setting->value) == 0;
}

int share_settings_add_nccl_plugin(ShareSettings *settings, Error *error) {
    Arena *arena = settings->arena;
    Choice plugins = find_choice(arena, NCCL_PLUGIN_PATH_VARIABLE);
    /* The plugin's other settings would slow that network down, so none of them is made. */
    bool is_passed_over = note_other_plugins(settings, plugins);
    is_passed_over |= note_other_network(settings);
    if (is_passed_over)
        return 0;
    int r = plugins.value ? 0 : add_plugin_path(settings, error);
    if (r < 0)
        return r;
    FOR_EACH_ELEMENT (setting, plugin_settings) {
        Choice choice = find_choice(arena, setting->name);
        if (!choice.value)
            add_variable(settings, setting->name, setting->value);
        else if (!is_harmless(setting, choice.value))
            add_note(settings, arena_printf(arena,
                                            "%s is kept, though the plugin needs another value. "
                                            "With this one, %s. Unset it, or set it to %s.",
                                            choice.quote, setting->harm, setting->value));
    }
    return 0;
}

int share_settings_apply(const ShareSettings *settings, Error *error) {
    FOR_EACH (variable, settings->variables, settings->variable_count)
        if (setenv(variable->name, variable->value, true) < 0)
            return error_set_errno(error, errno, "set %s", variable->name);
    return 0;
}

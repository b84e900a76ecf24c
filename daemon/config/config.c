#include "daemon/config/config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <strings.h>

#include "common/utf8.h"
#include "proto/formats/relay.h"
#include "proto/types/finding_codes.h"
#include "proto/types/wire_limits.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define LIST_SEPARATORS " \t,"
/* A higher number is a rate in Mb/s that was given by mistake. */
#define RATE_GBPS_MAX 9999

/* One line of a file, while it is being applied. `key` is in its proper spelling. */
typedef struct {
    Config *config;
    const char *key;
    const char *value;
    Error *error;
} Setting;

static int refuse(const Setting *setting, const char *remedy, const char *value) {
    return error_set_invalid(setting->error, "configuration", remedy, "%s cannot be '%.100s'",
                             setting->key, value);
}

/* Returns the power of two that a unit such as "G", "GB" or "GiB" stands for, or -1. */
static int unit_shift(const char *unit) {
    static const char letters[] = "KMGT";
    if (unit[0] == '\0' || strcasecmp(unit, "B") == 0)
        return 0;
    const char *letter = strchr(letters, toupper((unsigned char)unit[0]));
    bool has_valid_suffix =
        !unit[1] || strcasecmp(unit + 1, "B") == 0 || strcasecmp(unit + 1, "iB") == 0;
    return letter && has_valid_suffix ? 10 * (int)(letter - letters + 1) : -1;
}

static int set_amount(const Setting *setting, uint64_t *place, uint64_t fallback, bool is_bytes) {
    const char *value = setting->value;
    if (value[0] == '\0') {
        *place = fallback;
        return 0;
    }
    char *unit = NULL;
    uint64_t number = strtoull(value, &unit, 10);
    unit += strspn(unit, " \t");
    const char *remedy = is_bytes ? "Give a whole number, with K, M, G or T if you like."
                                  : "Give a whole number, in digits alone.";
    if (!isdigit((unsigned char)value[0]) || (!is_bytes && unit[0] != '\0'))
        return refuse(setting, remedy, value);
    int shift = unit_shift(unit);
    if (shift < 0 || number > WIRE_NUMBER_MAX >> shift)
        return refuse(setting, remedy, value);
    *place = number << shift;
    return 0;
}

static int set_limit(const Setting *setting, Resource resource, LimitScope scope) {
    const ResourceKind *kind = &resource_kinds[resource];
    Limits *limits = &setting->config->limits;
    uint64_t *place = &limits->most[resource][scope];
    const char *value = setting->value;
    limits->is_configured[resource][scope] = value[0] != '\0';
    if (!kind->is_share_of_ram || !strchr(value, '%'))
        return set_amount(setting, place, limits_default().most[resource][scope], kind->is_bytes);

    char *sign = NULL;
    uint64_t percent = strtoull(value, &sign, 10);
    sign += strspn(sign, " \t");
    if (!isdigit((unsigned char)value[0]) || !string_equal(sign, "%") || percent > 100)
        return refuse(setting, "Give a whole number from 0% to 100%, or a size such as 64G.",
                      value);
    *place = limits_percent_of_ram(percent);
    return 0;
}

/* Every switch is on by default. */
static int set_switch(const Setting *setting, bool *place) {
    static const struct {
        const char *spelling;
        bool value;
    } spellings[] = {{"", true},     {"yes", true},    {"no", false}, {"on", true}, {"off", false},
                     {"true", true}, {"false", false}, {"1", true},   {"0", false}};
    FOR_EACH_ELEMENT (known, spellings)
        if (strcasecmp(setting->value, known->spelling) == 0) {
            *place = known->value;
            return 0;
        }
    return refuse(setting, "Write yes or no.", setting->value);
}

static int set_path(const Setting *setting, const char **place) {
    const char *value = setting->value;
    if (value[0] != '\0' && value[0] != '/')
        return refuse(setting, "Give a path that starts with a slash.", value);
    *place = value[0] ? arena_string(&setting->config->arena, value) : NULL;
    return 0;
}

/* Word processors and web pages turn quotes into these, which are part of no name. */
static void blank_curly_quotes(char *text) {
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u201e"};
    FOR_EACH_ELEMENT (quote, quotes)
        for (char *at = text; (at = strstr(at, *quote));)
            memset(at, ' ', strlen(*quote));
}

/* Appends the items of the value to the list. An empty value empties the list instead. */
static int add_to_list(const Setting *setting, StringList *list) {
    Arena *arena = &setting->config->arena;
    char *rest = arena_string(arena, setting->value);
    if (rest[0] == '\0')
        *list = (StringList){0};
    blank_curly_quotes(rest);
    for (const char *item; (item = strsep(&rest, LIST_SEPARATORS));) {
        if (strpbrk(item, "=;\"'"))
            return refuse(setting, "Separate the names with commas or spaces.", item);
        if (item[0] != '\0')
            *ARENA_APPEND(arena, list->items, list->count) = item;
    }
    return 0;
}

static int set_copies(const Setting *setting) {
    return set_switch(setting, &setting->config->allows_copies);
}

static int set_relay_route(const Setting *setting) {
    static const char *const choices[] = {VALUE_ROUTE_CHOICE_AUTO, VALUE_ROUTE_CHOICE_DIRECT,
                                          VALUE_ROUTE_CHOICE_HOST};
    FOR_EACH_ELEMENT (choice, choices)
        if (setting->value[0] == '\0' || strcasecmp(setting->value, *choice) == 0) {
            setting->config->relay_route = *choice;
            return 0;
        }
    return refuse(setting, "Write auto, direct or host.", setting->value);
}

static int set_persistence(const Setting *setting) {
    return set_switch(setting, &setting->config->allows_persistence);
}

static int set_gpu_limit(const Setting *setting) {
    return set_amount(setting, &setting->config->limits.persistent_bytes_per_gpu,
                      limits_default().persistent_bytes_per_gpu, true);
}

static int set_driver_root(const Setting *setting) {
    return set_path(setting, &setting->config->driver_root);
}

static int set_metrics_file(const Setting *setting) {
    return set_path(setting, &setting->config->metrics_file);
}

static int set_labels_file(const Setting *setting) {
    return set_path(setting, &setting->config->labels_file);
}

static int set_topology_file(const Setting *setting) {
    return set_path(setting, &setting->config->node.topology_file);
}

static int set_expected_nics(const Setting *setting) {
    return set_amount(setting, &setting->config->node.expected.nics, 0, false);
}

static int set_expected_gpus(const Setting *setting) {
    return set_amount(setting, &setting->config->node.expected.gpus, 0, false);
}

static int set_expected_mtu(const Setting *setting) {
    return set_amount(setting, &setting->config->node.expected.mtu, 0, false);
}

/* The unit may be spelt as ibstat, ethtool or a data sheet spells it. */
static int set_expected_rate(const Setting *setting) {
    static const char *const units[] = {"", "G", "Gb", "Gb/s", "Gb/sec", "Gbps", "Gbit/s", "GbE"};
    const char *value = setting->value;
    size_t length = strspn(value, "0123456789.");
    char *end = NULL;
    double gbps = strtod(value, &end);
    const char *unit = value + length + strspn(value + length, " \t");
    bool is_number = end == value + length && (length > 0 || !value[0]) && gbps <= RATE_GBPS_MAX;
    FOR_EACH_ELEMENT (known, units)
        if (is_number && strcasecmp(unit, *known) == 0) {
            setting->config->node.expected.rate_mbps = (uint64_t)(gbps * 1000);
            return 0;
        }
    return refuse(setting, "Give the rate of one port in Gb/s, as in 400.", value);
}

static int set_expected_firmware(const Setting *setting) {
    return add_to_list(setting, &setting->config->node.expected.firmware);
}

static int set_expected_gpu_driver(const Setting *setting) {
    return add_to_list(setting, &setting->config->node.expected.gpu_driver);
}

static int set_expected_nic_driver(const Setting *setting) {
    return add_to_list(setting, &setting->config->node.expected.nic_driver);
}

static int set_pinned_nics(const Setting *setting) {
    return add_to_list(setting, &setting->config->node.pinned_nics);
}

static int set_excluded_nics(const Setting *setting) {
    return add_to_list(setting, &setting->config->node.excluded_nics);
}

static int set_assignment(const Setting *setting) {
    NodeConfig *node = &setting->config->node;
    if (setting->value[0] == '\0') {
        node->assignments = NULL;
        node->assignment_count = 0;
        return 0;
    }
    StringList *list =
        ARENA_APPEND(&setting->config->arena, node->assignments, node->assignment_count);
    int r = add_to_list(setting, list);
    if (r < 0)
        return r;
    if (list->count < 2)
        return refuse(setting, "Name a GPU by PCI address or UUID, then its NICs.", setting->value);
    return 0;
}

static int set_accepted(const Setting *setting) {
    StringList *accepted = &setting->config->node.accepted;
    size_t first_new = accepted->count;
    int r = add_to_list(setting, accepted);
    if (r < 0)
        return r;
    for (size_t i = first_new; i < accepted->count; i++) {
        const char *item = accepted->items[i];
        if (!finding_code_exists(item, strcspn(item, ":")))
            return refuse(setting,
                          "Give codes as 'gdrctl doctor' shows them, each alone or as CODE:DEVICE.",
                          item);
    }
    return 0;
}

/* Compares without regard to letter case, and to blanks, dashes and underscores in `written`. */
static bool is_key(const char *written, const char *key) {
    for (;; written++, key++) {
        written += strspn(written, "_- \t");
        if (tolower((unsigned char)*written) != tolower((unsigned char)*key))
            return false;
        if (*key == '\0')
            return true;
    }
}

/* Sets `ret_concerns_node` if the key belongs to NodeConfig. */
static int apply_setting(Config *config, const char *key, const char *value,
                         bool *ret_concerns_node, Error *error) {
    static const struct {
        const char *key;
        int (*set)(const Setting *setting);
        bool concerns_node;
    } keys[] = {
        {"AllowCopies", set_copies, false},
        {"AllowPersistent", set_persistence, false},
        {"RelayRoute", set_relay_route, false},
        {GPU_LIMIT_KEY, set_gpu_limit, false},
        {"DriverRoot", set_driver_root, false},
        {"MetricsFile", set_metrics_file, false},
        {"LabelsFile", set_labels_file, false},
        {"TopologyFile", set_topology_file, true},
        {"ExpectedNics", set_expected_nics, true},
        {"ExcludeNics", set_excluded_nics, true},
        {"AssignNics", set_assignment, true},
        {"AcceptFindings", set_accepted, true},
        {"FabricNics", set_pinned_nics, true},
        {"ExpectedGpus", set_expected_gpus, true},
        {"ExpectedRate", set_expected_rate, true},
        {"ExpectedMtu", set_expected_mtu, true},
        {"ExpectedFirmware", set_expected_firmware, true},
        {"ExpectedGpuDriver", set_expected_gpu_driver, true},
        {"ExpectedNicDriver", set_expected_nic_driver, true},
    };
    Setting setting = {.config = config, .value = value, .error = error};
    FOR_EACH_ELEMENT (known, keys)
        if (is_key(key, known->key)) {
            setting.key = known->key;
            *ret_concerns_node = known->concerns_node;
            return known->set(&setting);
        }
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
        for (LimitScope scope = 0; scope < SCOPE_COUNT; scope++) {
            const ResourceKind *kind = &resource_kinds[resource];
            setting.key = kind->keys[scope];
            if (!kind->is_fixed && is_key(key, setting.key))
                return set_limit(&setting, resource, scope);
        }
    return error_set_invalid(error, "configuration", "The comments in gdrd.conf list every key.",
                             "there is no key '%.60s'", key);
}

void config_init(Config *config) {
    *config = (Config){.limits = limits_default(),
                       .allows_copies = true,
                       .allows_persistence = true,
                       .relay_route = VALUE_ROUTE_CHOICE_AUTO,
                       .text = "",
                       .node_text = ""};
}

void config_release(Config *config) {
    arena_release(&config->arena);
}

static char *trim(char *string) {
    while (isspace((unsigned char)*string))
        string++;
    for (size_t length = strlen(string); length > 0 && isspace((unsigned char)string[length - 1]);)
        string[--length] = '\0';
    return string;
}

/* Removes a comment, and the invisible characters that editors and web pages add. A comment starts
 * with '#' at the start of the line or after a blank, or with ';' at the start of the line. */
static char *clean_line(char *line) {
    if (string_after(line, UTF8_BYTE_ORDER_MARK))
        line += strlen(UTF8_BYTE_ORDER_MARK);
    for (char *at = line; (at = strstr(at, NO_BREAK_SPACE));)
        at[0] = at[1] = ' ';
    line = trim(line);
    for (char *at = line; *at; at++)
        if ((*at == '#' && (at == line || isspace((unsigned char)at[-1]))) ||
            (*at == ';' && at == line)) {
            *at = '\0';
            break;
        }
    return trim(line);
}

/* Removes the quotes around a value, unless the same quote also occurs inside it. */
static char *unquote(char *value) {
    size_t length = strlen(value);
    if (length < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + length - 1)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

/* Applies one line and appends it to `all`, and also to `of_node` if it concerns the node. */
static int parse_line(Config *config, char *line, Text *all, Text *of_node, Error *error) {
    line = clean_line(line);
    if (line[0] == '\0')
        return 0;
    AUTO_FREE char *whole = strdup(line);
    if (!whole)
        return error_set_no_memory(error);
    char *key = strsep(&line, "=");
    if (!line)
        return error_set_invalid(error, "configuration",
                                 "Write KEY = VALUE; there are no sections.", "'%.60s' has no '='",
                                 key);
    bool concerns_node = false;
    int r = apply_setting(config, trim(key), unquote(trim(line)), &concerns_node, error);
    if (r < 0)
        return r;
    text_printf(all, "%s\n", whole);
    if (concerns_node)
        text_printf(of_node, "%s\n", whole);
    if (all->length > CONFIG_BYTES_MAX)
        return error_set_invalid(error, "configuration", "Remove some.",
                                 "there are too many settings");
    return 0;
}

/* Cuts the first line off `*rest` and returns it. A line ends with LF, CRLF or CR. */
static char *take_line(char **rest) {
    char *line = *rest;
    char *end = line + strcspn(line, "\r\n");
    *rest = end;
    if (**rest == '\r')
        (*rest)++;
    if (**rest == '\n')
        (*rest)++;
    *end = '\0';
    return line;
}

int config_parse(Config *config, const char *path, const char *bytes, size_t size, Error *error) {
    if (memchr(bytes, '\0', size))
        return error_set_invalid(error, "configuration", "Save it as UTF-8.",
                                 "%s:1: the file is UTF-16, or is not text", path);
    AUTO_ARENA scratch = {0};
    AUTO_TEXT all = {0};
    AUTO_TEXT of_node = {0};
    text_append(&all, config->text);
    text_append(&of_node, config->node_text);
    char *rest = arena_copy(&scratch, bytes, size);
    for (unsigned number = 1; *rest; number++) {
        int r = parse_line(config, take_line(&rest), &all, &of_node, error);
        if (r < 0)
            return error_set_invalid(error, "configuration", error->remedy, "%s:%u: %s", path,
                                     number, error->message);
    }
    if (all.failed || of_node.failed)
        return error_set_no_memory(error);
    config->text = arena_string(&config->arena, text_string(&all));
    config->node_text = arena_string(&config->arena, text_string(&of_node));
    return 0;
}

bool version_is_listed(const StringList *patterns, const char *version) {
    FOR_EACH (pattern, patterns->items, patterns->count)
        if (fnmatch(*pattern, version, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

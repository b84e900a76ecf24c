#include "daemon/config/config.h"

#include <ctype.h>

#include "common/utf8.h"
#include "daemon/config/keys.h"

#define NO_BREAK_SPACE "\xc2\xa0"

void config_init(Config *config) {
    *config = (Config){.limits = limits_default(),
                       .allows_copies = true,
                       .allows_persistence = true,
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

/* Drops a comment, and what editors and web pages add unseen. */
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

static char *unquote(char *value) {
    size_t length = strlen(value);
    if (length < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + length - 1)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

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
    int r = config_set(config, trim(key), unquote(trim(line)), &concerns_node, error);
    text_printf(all, "%s\n", whole);
    if (concerns_node)
        text_printf(of_node, "%s\n", whole);
    return r;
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
        char *line = rest;
        char *end = line + strcspn(line, "\r\n");
        rest = end + (string_after(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        int r = parse_line(config, line, &all, &of_node, error);
        if (r == 0 && all.length > CONFIG_BYTES_MAX)
            r = error_set_invalid(error, "configuration", "Remove some.",
                                  "there are too many settings");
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

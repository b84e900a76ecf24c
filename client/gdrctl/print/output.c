#include "client/gdrctl/print/output.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/utf8.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.node.h"

static bool uses_colour(void) {
    const char *no_colour = string_or(getenv("NO_COLOR"), "");
    return isatty(STDOUT_FILENO) && !no_colour[0] && !string_equal(getenv("TERM"), "dumb");
}

void print_styled(Style style, const char *string) {
    static const char *const codes[] = {[STYLE_BOLD] = "1",
                                        [STYLE_DIM] = "2",
                                        [STYLE_GOOD] = "32",
                                        [STYLE_WARNING] = "33",
                                        [STYLE_BAD] = "1;31"};
    AUTO_ARENA arena = {0};
    const char *printable = format_printable(&arena, string);
    if (style != STYLE_PLAIN && string[0] && uses_colour())
        printf("\033[%sm%s\033[0m", codes[style], printable);
    else
        fputs(printable, stdout);
}

void print_heading(const char *string) {
    print_styled(STYLE_BOLD, string);
    putchar('\n');
}

/* In UTF-8, every byte of a character but the first has the form 10xxxxxx. */
static bool starts_character(char byte) {
    return ((unsigned char)byte & 0xc0) != 0x80;
}

size_t text_columns(const char *string) {
    size_t columns = 0;
    for (; *string; string++)
        columns += starts_character(*string);
    return columns;
}

size_t line_break(const char *string, size_t columns) {
    size_t last_space = 0;
    size_t last_space_outside_quotes = 0;
    bool is_quoted = false;
    size_t at = 0;
    for (size_t used = 0; string[at]; at++) {
        /* A quote opens only at the start of a word. Elsewhere it closes, or is an apostrophe. */
        if (string[at] == '\'')
            is_quoted = at == 0 || string[at - 1] == ' ' || string[at - 1] == '(';
        if (string[at] == ' ' && at > 0) {
            last_space = at;
            last_space_outside_quotes = is_quoted ? last_space_outside_quotes : at;
        }
        used += starts_character(string[at]);
        if (used > columns && last_space > 0)
            return last_space_outside_quotes > 0 ? last_space_outside_quotes : last_space;
    }
    return at;
}

void print_labelled(Style label_style, const char *label, size_t indent, const char *string) {
    print_styled(label_style, label);
    size_t column = text_columns(label);
    AUTO_ARENA arena = {0};
    do {
        size_t length = line_break(string, SCREEN_COLUMNS - indent);
        printf("%*s", (int)(indent - u64_min(indent, column)), "");
        print_styled(STYLE_PLAIN, arena_copy(&arena, string, length));
        putchar('\n');
        string += length + strspn(string + length, " ");
        column = 0;
    } while (*string);
}

void print_wrapped(const char *string) {
    print_labelled(STYLE_PLAIN, "", 0, string);
}

const char *format_printable(Arena *arena, const char *string) {
    char *copy = arena_string(arena, string);
    string_make_printable(copy);
    return copy;
}

const char *format_number(Arena *arena, const json_object *object, JsonKey key) {
    uint64_t number;
    return field_uint(object, key, &number) ? arena_printf(arena, "%" PRIu64, number) : NULL;
}

const char *format_size(Arena *arena, uint64_t bytes) {
    AUTO_TEXT size = {0};
    text_append_size(&size, bytes);
    return arena_text(arena, &size);
}

const char *join_strings(Arena *arena, json_object *array, const char *separator) {
    AUTO_TEXT joined = {0};
    FOR_EACH_JSON (item, array) {
        text_separate(&joined, separator);
        text_append(&joined, string_or(value_string(item), "?"));
    }
    return arena_text(arena, &joined);
}

Style style_of_word(const char *word) {
    static const struct {
        const char *word;
        Style style;
    } styles[] = {
        {VALUE_VERDICT_YES, STYLE_GOOD},
        {VALUE_VERDICT_DEGRADED, STYLE_WARNING},
        {VALUE_VERDICT_NO, STYLE_BAD},
        {VALUE_SEVERITY_WARNING, STYLE_WARNING},
        {VALUE_SEVERITY_ERROR, STYLE_BAD},
        {VALUE_STATE_ACTIVE, STYLE_GOOD},
        {VALUE_STATE_ARMED, STYLE_WARNING},
        {VALUE_STATE_INIT, STYLE_WARNING},
        {VALUE_STATE_DOWN, STYLE_BAD},
        {VALUE_TRIAL_RESULT_PASSED, STYLE_GOOD},
        {VALUE_TRIAL_RESULT_REFUSED, STYLE_WARNING},
        {VALUE_TRIAL_RESULT_BLOCKED, STYLE_WARNING},
        {VALUE_TRIAL_RESULT_FAILED, STYLE_BAD},
    };
    FOR_EACH_ELEMENT (known, styles)
        if (string_equal(known->word, word))
            return known->style;
    return STYLE_PLAIN;
}

void print_shell_export(const char *name, const char *value) {
    printf("export %s='", name);
    for (; *value; value++)
        if (*value == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*value);
    puts("'");
}

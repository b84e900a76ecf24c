/* Text for people, on standard output. Much of it comes from the host, a log or another tenant, so
 * the functions that print replace whatever could steer a terminal. */
#pragma once

#include "common/program/arena.h"
#include "proto/varlink/fields.h"

#define SCREEN_COLUMNS 100

typedef enum {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
} Style;

/* The style shows only on a terminal, and not if NO_COLOR is set. */
void print_styled(Style style, const char *string);
/* Prints a whole line in bold. */
void print_heading(const char *string);
/* Prints `label` padded to `indent` columns, and `string` wrapped beside it. */
void print_labelled(Style label_style, const char *label, size_t indent, const char *string);
/* Prints a paragraph, wrapped to the screen. */
void print_wrapped(const char *string);

/* Counts one column for each UTF-8 character. */
size_t text_columns(const char *string);
/* Returns how many bytes of `string` go on a line of `columns`. Lines break only at spaces, so a
 * first word that is wider than the line is taken whole. What stands in single quotes, such as a
 * command, is broken only if it fits no line. */
size_t line_break(const char *string, size_t columns);

/* Returns the number in the field, or NULL if there is none. */
const char *format_number(Arena *arena, const json_object *object, JsonKey key);
/* Returns a size such as "80 GiB". */
const char *format_size(Arena *arena, uint64_t bytes);
/* Joins the strings of a JSON array, with `separator` between them. */
const char *join_strings(Arena *arena, json_object *array, const char *separator);
/* Returns the style for a verdict, a severity, a port's state or a trial's result. */
Style style_of_word(const char *word);
/* Returns a copy with '?' in place of what is not printable. */
const char *format_printable(Arena *arena, const char *string);
/* Prints the command with which a shell sets a variable. Only the value is quoted. */
void print_shell_export(const char *name, const char *value);

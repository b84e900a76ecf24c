/* Text in aligned columns. If a table is wider than the screen, its widest columns are narrowed and
 * their cells wrap at spaces. A word is never split, so that names and UUIDs can be copied. */
#pragma once

#include "client/gdrctl/print/output.h"

typedef struct {
    const char *text;
    Style style;
} Cell;

/* Start one with TABLE_WITH_HEADER(), or set `arena` and `column_count`. Then add the cells row by
 * row. The first row is the header. */
typedef struct {
    Arena *arena;
    size_t column_count;
    Cell *cells;
    size_t cell_count;
} Table;

#define TABLE_WITH_HEADER(arena, ...)                                                              \
    table_with_header(arena, (const char *const[]){__VA_ARGS__, NULL})

/* `titles` ends with NULL. */
Table table_with_header(Arena *arena, const char *const *titles);
/* Adds a copy of `text`. NULL means unknown and is shown as "?", and an empty string as "-". */
void table_add(Table *table, const char *text);
void table_add_styled(Table *table, Style style, const char *text);
/* Adds the word in the style that style_of_word() gives it. */
void table_add_word(Table *table, const char *word);
/* If an earlier row equals the last in all columns but `column`, appends the last row's value there
 * to the earlier one's, and drops the last row. */
void table_merge_last_row(Table *table, size_t column);
/* The header does not count as a row, and has no index. */
size_t table_row_count(const Table *table);
const Cell *table_row(const Table *table, size_t index);
void table_print_within(const Table *table, size_t columns);
/* Only a terminal has a screen to fit. Elsewhere each row stays on one line, for grep and awk. */
void table_print(const Table *table);

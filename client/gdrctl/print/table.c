#include "client/gdrctl/print/table.h"

#include <stdio.h>

#define GAP_COLUMNS 2

void table_add_styled(Table *table, Style style, const char *text) {
    if (!text)
        text = "?";
    else if (!text[0])
        text = "-";
    Cell cell = {.text = arena_string(table->arena, text), .style = style};
    *ARENA_APPEND(table->arena, table->cells, table->cell_count) = cell;
}

void table_add(Table *table, const char *text) {
    table_add_styled(table, STYLE_PLAIN, text);
}

void table_add_word(Table *table, const char *word) {
    table_add_styled(table, style_of_word(word), word);
}

Table table_with_header(Arena *arena, const char *const *titles) {
    Table table = {.arena = arena};
    for (; titles[table.column_count]; table.column_count++)
        table_add_styled(&table, STYLE_BOLD, titles[table.column_count]);
    return table;
}

size_t table_row_count(const Table *table) {
    assert(table->cell_count >= table->column_count);
    return table->cell_count / table->column_count - 1;
}

const Cell *table_row(const Table *table, size_t index) {
    assert(index < table_row_count(table));
    return &table->cells[(1 + index) * table->column_count];
}

static bool rows_equal_except(const Table *table, const Cell *a, const Cell *b, size_t column) {
    for (size_t i = 0; i < table->column_count; i++)
        if (i != column && !string_equal(a[i].text, b[i].text))
            return false;
    return true;
}

void table_merge_last_row(Table *table, size_t column) {
    size_t width = table->column_count;
    assert(column < width && table->cell_count % width == 0);
    const Cell *last = table_row(table, table_row_count(table) - 1);
    for (Cell *row = table->cells + width; row < last; row += width)
        if (rows_equal_except(table, row, last, column)) {
            row[column].text =
                arena_printf(table->arena, "%s %s", row[column].text, last[column].text);
            table->cell_count -= width;
            return;
        }
}

static size_t longest_word(const char *text) {
    size_t longest = 0;
    for (size_t length; *text; text += length + (text[length] == ' ')) {
        length = strcspn(text, " ");
        longest = u64_max(longest, length);
    }
    return longest;
}

/* Each column starts as wide as its widest cell. While the table is too wide, the widest column
 * that still has room for its longest word gives up one character. */
static size_t *choose_widths(const Table *table, size_t columns) {
    size_t *widths = ARENA_NEW(table->arena, size_t, table->column_count);
    size_t *narrowest = ARENA_NEW(table->arena, size_t, table->column_count);
    for (size_t i = 0; i < table->cell_count; i++) {
        size_t column = i % table->column_count;
        widths[column] = u64_max(widths[column], text_columns(table->cells[i].text));
        narrowest[column] = u64_max(narrowest[column], longest_word(table->cells[i].text));
    }
    size_t total = GAP_COLUMNS * (table->column_count - 1);
    for (size_t column = 0; column < table->column_count; column++)
        total += widths[column];
    for (; total > columns; total--) {
        size_t *widest = NULL;
        for (size_t column = 0; column < table->column_count; column++)
            if (widths[column] > narrowest[column] && (!widest || widths[column] > *widest))
                widest = &widths[column];
        if (!widest)
            break;
        (*widest)--;
    }
    return widths;
}

/* Prints what fits of each cell and moves past it. Returns whether anything is left. */
static bool print_line(const Table *table, Cell *row, const size_t *widths) {
    bool has_more = false;
    /* Padding is printed only before text, so that no line ends in spaces. */
    size_t padding = 0;
    for (size_t column = 0; column < table->column_count; column++) {
        Cell *cell = &row[column];
        size_t length = line_break(cell->text, widths[column]);
        const char *part = arena_copy(table->arena, cell->text, length);
        if (length > 0) {
            printf("%*s", (int)padding, "");
            print_styled(cell->style, part);
            padding = 0;
        }
        padding += GAP_COLUMNS + widths[column] - u64_min(widths[column], text_columns(part));
        cell->text += length + strspn(cell->text + length, " ");
        has_more |= cell->text[0] != '\0';
    }
    putchar('\n');
    return has_more;
}

void table_print_within(const Table *table, size_t columns) {
    assert(table->column_count > 0 && table->cell_count % table->column_count == 0);
    const size_t *widths = choose_widths(table, columns);
    Cell *row = ARENA_NEW(table->arena, Cell, table->column_count);
    for (size_t first = 0; first < table->cell_count; first += table->column_count) {
        memcpy(row, &table->cells[first], table->column_count * sizeof(Cell));
        while (print_line(table, row, widths))
            continue;
    }
}

void table_print(const Table *table) {
    table_print_within(table, isatty(STDOUT_FILENO) ? SCREEN_COLUMNS : SIZE_MAX);
}

/* The layout of tables and of wrapped text. */
#include <stdio.h>
#include <sys/mman.h>

#include "client/gdrctl/print/table.h"
#include "common/io.h"
#include "tests/support/check.h"

#define WORD_16 "abcdefghijklmnop"
#define WORD_48 WORD_16 WORD_16 WORD_16
#define SPACES_16 "                "
#define SPACES_48 SPACES_16 SPACES_16 SPACES_16
#define NO_MERGE SIZE_MAX

static_assert(SCREEN_COLUMNS == 100, "the wide tables below are made for this screen");

static void capture_table(const Table *table, Text *printed) {
    AUTO_CLOSE int capture = memfd_create("output", MFD_CLOEXEC);
    AUTO_CLOSE int original = dup(STDOUT_FILENO);
    fflush(stdout);
    dup2(capture, STDOUT_FILENO);
    table_print_within(table, SCREEN_COLUMNS);
    fflush(stdout);
    dup2(original, STDOUT_FILENO);
    assert_int_equal(lseek(capture, 0, SEEK_SET), 0);
    assert_int_equal(fd_read_all(capture, MIB, printed), 0);
}

static void tables_are_laid_out(void **state) {
    (void)state;
    /* Each table has the header "A", "B". Its cells end at the first row that starts with NULL. */
    static const struct {
        const char *name;
        const char *cells[4][2];
        size_t merged_column;
        const char *printed;
    } rows[] = {
        {"the widest cell sets the width",
         {{"one", "1"}, {"three", "333"}},
         NO_MERGE,
         "A      B\n"
         "one    1\n"
         "three  333\n"},
        {"empty and unknown cells", {{"", NULL}}, NO_MERGE, "A  B\n-  ?\n"},
        {"a character takes one column",
         {{"\xc3\xa4\xc3\xb6", "x"}},
         NO_MERGE,
         "A   B\n\xc3\xa4\xc3\xb6  x\n"},
        {"control characters", {{"x\033y", "z"}}, NO_MERGE, "A    B\nx?y  z\n"},
        {"exactly the screen",
         {{"x", WORD_48 " " WORD_48}},
         NO_MERGE,
         "A  B\nx  " WORD_48 " " WORD_48 "\n"},
        {"one more than the screen",
         {{"xy", WORD_48 " " WORD_48}},
         NO_MERGE,
         "A   B\nxy  " WORD_48 "\n    " WORD_48 "\n"},
        {"only the widest column wraps",
         {{"x y", WORD_48 " " WORD_48}},
         NO_MERGE,
         "A    B\nx y  " WORD_48 "\n     " WORD_48 "\n"},
        {"words are not split",
         {{WORD_48, WORD_48 WORD_48}},
         NO_MERGE,
         "A" SPACES_48 " B\n" WORD_48 "  " WORD_48 WORD_48 "\n"},
        {"rows that are alike are merged",
         {{"up", "a"}, {"down", "b"}, {"up", "c"}},
         1,
         "A     B\n"
         "up    a c\n"
         "down  b\n"},
        {"merging in the first column", {{"a", "up"}, {"b", "up"}}, 0, "A    B\na b  up\n"},
        {"the header is never merged", {{"A", "x"}}, 1, "A  B\nA  x\n"},
    };
    FOR_EACH_ELEMENT (row, rows) {
        AUTO_ARENA arena = {0};
        Table table = TABLE_WITH_HEADER(&arena, "A", "B");
        for (size_t i = 0; row->cells[i][0]; i++) {
            table_add(&table, row->cells[i][0]);
            table_add(&table, row->cells[i][1]);
            if (row->merged_column != NO_MERGE)
                table_merge_last_row(&table, row->merged_column);
        }
        AUTO_TEXT printed = {0};
        capture_table(&table, &printed);
        if (!string_equal(text_string(&printed), row->printed))
            fail_msg("%s: got\n%s", row->name, text_string(&printed));
    }
}

static void lines_break_at_the_last_space_that_fits(void **state) {
    (void)state;
    static const struct {
        const char *text;
        size_t columns;
        size_t bytes;
    } rows[] = {
        {"run 'a b c' now", 9, 3},
        {"'a b c' now", 4, 4},
        {"it's a b c", 8, 8},
        {"'a b' c d", 7, 7},
        {"", 5, 0},
        {"ab cd", 5, 5},
        {"ab cd", 4, 2},
        {"ab cd ef", 5, 5},
        {"abcdef gh", 3, 6},
        {"abcdef", 3, 6},
        {" abcdef", 3, 7},
        {"\xc3\xa4\xc3\xb6 x y", 4, 6},
    };
    FOR_EACH_ELEMENT (row, rows) {
        size_t bytes = line_break(row->text, row->columns);
        if (bytes != row->bytes)
            fail_msg("'%s' in %zu columns: got %zu bytes", row->text, row->columns, bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_are_laid_out),
        cmocka_unit_test(lines_break_at_the_last_space_that_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* diff: what differs between two snapshots, and matters. */
#include <stdio.h>

#include "client/gdrctl/session.h"
#include "client/gdrctl/table.h"

#define ABSENT "absent"

typedef struct {
    json_object *facts;
    json_object *subjects; /* by name, each with its facts by name */
} Side;

static void side_release(Side *side) {
    json_release(&side->facts);
    json_release(&side->subjects);
}

static int side_read(Side *side, const char *folder, Error *error) {
    Invocation replay = {.options[OPTION_ROOT] = folder};
    AUTO_SESSION session = {0};
    AUTO_JSON *answer = NULL;
    int r = session_open_for_node(&session, &replay, error);
    if (r == 0)
        r = session_ask(&session, "io.gdrd.node.ListFacts", &answer, error);
    if (r < 0)
        return r;
    side->facts = json_object_get(field(answer, "facts"));
    if (!(side->subjects = json_object_new_object()))
        return error_set_no_memory(error);
    FOR_EACH_JSON (fact, side->facts) {
        const char *subject = string_or(field_string(fact, "subject"), "");
        if (!field(side->subjects, subject))
            json_object_object_add(side->subjects, subject, json_object_new_object());
        if (!field(side->subjects, subject))
            return error_set_no_memory(error);
        json_object_object_add(field(side->subjects, subject),
                               string_or(field_string(fact, "name"), ""), json_object_get(fact));
    }
    return 0;
}

static const char *value_of(const Side *side, const char *subject, const char *name) {
    return field_string(field(field(side->subjects, subject), name), "value");
}

static void write_difference(Writer *writer, const char *subject, const char *name, const char *a,
                             const char *b) {
    writer_begin_object(writer, NULL);
    writer_string(writer, "subject", subject);
    writer_string(writer, "name", name);
    writer_string(writer, "a", a);
    writer_string(writer, "b", b);
    writer_end_object(writer);
}

/* What only one side has is one difference, not one for each of its facts. */
static void write_missing(Writer *writer, const Side *haver, const Side *other, bool haver_is_a) {
    json_object_object_foreach (haver->subjects, subject, facts) {
        const char *state = string_or(field_string(field(facts, "severity"), "value"), "present");
        if (!field(other->subjects, subject))
            write_difference(writer, subject, "", haver_is_a ? state : ABSENT,
                             haver_is_a ? ABSENT : state);
    }
}

/* Between two days of one node, a new UUID or address is news. */
static json_object *compare(const Side *a, const Side *b) {
    bool is_same_node =
        string_equal(value_of(a, "node", "hostname"), value_of(b, "node", "hostname"));
    AUTO_WRITER result = {0};
    writer_begin_object(&result, NULL);
    writer_begin_array(&result, "differences");
    FOR_EACH_JSON (fact, a->facts) {
        const char *subject = field_string(fact, "subject");
        const char *name = field_string(fact, "name");
        const char *first = field_string(fact, "value");
        const char *second = value_of(b, subject, name);
        if (field(b->subjects, subject) && (is_same_node || !field_is_true(fact, "identity")) &&
            (first || second) && !string_equal(first, second))
            write_difference(&result, subject, name, first, second);
    }
    write_missing(&result, a, b, true);
    write_missing(&result, b, a, false);
    writer_end_array(&result);
    writer_end_object(&result);
    return json_tokener_parse(text_string(&result.text));
}

/* Devices that differ in the same way share a row. */
static void print_differences(json_object *differences, char *const *folders) {
    AUTO_ARENA arena = {0};
    Table table = TABLE_WITH_HEADER(&arena, "Of", "Fact", folders[0], folders[1]);
    FOR_EACH_JSON (difference, differences) {
        const char *keys[] = {"subject", "name", "a", "b"};
        FOR_EACH_ELEMENT (key, keys)
            table_add(&table, string_or(field_string(difference, *key), "unknown"));
        table_merge_last_row(&table, 0);
    }
    table_print(&table);
}

int command_diff(const Invocation *invocation, Error *error) {
    AUTO(side_release) Side a = {0};
    AUTO(side_release) Side b = {0};
    int r = side_read(&a, invocation->operands[0], error);
    if (r == 0)
        r = side_read(&b, invocation->operands[1], error);
    if (r != 0)
        return r;
    AUTO_JSON *result = compare(&a, &b);
    if (!result)
        return error_set_no_memory(error);
    json_object *differences = field(result, "differences");
    if (invocation->options[OPTION_JSON])
        print_json(result);
    else if (array_length(differences) == 0)
        puts("Nothing that matters differs.");
    else
        print_differences(differences, invocation->operands);
    return array_length(differences) > 0 ? EXIT_NO : EXIT_YES;
}

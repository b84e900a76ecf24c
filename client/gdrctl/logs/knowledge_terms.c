#include "client/gdrctl/logs/knowledge_terms.h"

#include <inttypes.h>
#include <limits.h>

#include "common/number.h"
#include "proto/types/library_variables.h"

/* knowledge/README.md says how these decide between two patterns that match one line. */
enum {
    WEIGHT_LEVEL = 0,
    WEIGHT_GENERAL = 1,
    WEIGHT_FIELD = 3,
    WEIGHT_PHRASE = 4,
    WEIGHT_LONG_PHRASE = 5,
};
#define LONG_PHRASE_WORDS 3

struct TermName {
    TermName *next; /* in the same bucket */
    const char *name;
    Term *term;
};

static size_t bucket_of(const char *name) {
    return word_hash(name, strlen(name)) % TERM_NAME_BUCKETS;
}

Term *vocabulary_find(const Vocabulary *vocabulary, const char *name) {
    for (const TermName *entry = vocabulary->names[bucket_of(name)]; entry; entry = entry->next)
        if (string_equal(entry->name, name))
            return entry->term;
    return NULL;
}

static void add_name(Vocabulary *vocabulary, const char *name, Term *term) {
    TermName **bucket = &vocabulary->names[bucket_of(name)];
    TermName *entry = ARENA_NEW(vocabulary->knowledge->arena, TermName, 1);
    *entry = (TermName){.next = *bucket, .name = name, .term = term};
    *bucket = entry;
}

static Term *add_term(Vocabulary *vocabulary, Term model) {
    Knowledge *knowledge = vocabulary->knowledge;
    Term *term = ARENA_NEW(knowledge->arena, Term, 1);
    *term = model;
    term->index = knowledge->term_count;
    *ARENA_APPEND(knowledge->arena, knowledge->terms, knowledge->term_count) = term;
    return term;
}

static void add_ranks_term(Vocabulary *vocabulary, RanksVerdict verdict, const char *name) {
    Term *term = add_term(vocabulary, (Term){TERM_RANKS, .name = name, .weight = WEIGHT_FIELD});
    add_name(vocabulary, name, term);
    vocabulary->knowledge->ranks[verdict] = term;
}

void vocabulary_add_fixed_terms(Vocabulary *vocabulary) {
    static const char *const variables[] = {LIBRARY_VARIABLES};
    Knowledge *knowledge = vocabulary->knowledge;
    for (LineLevel level = LINE_LEVEL_INFO; level < LINE_LEVEL_COUNT; level++) {
        const char *name = arena_printf(knowledge->arena, "level:%s", line_level_name(level));
        Term *term = add_term(vocabulary, (Term){TERM_LEVEL, .name = name, .weight = WEIGHT_LEVEL});
        add_name(vocabulary, name, term);
        knowledge->levels[level] = term;
    }
    add_ranks_term(vocabulary, RANKS_ON_ONE_NODE, "ranks:one-node");
    add_ranks_term(vocabulary, RANKS_MAYBE_ON_ONE_NODE, "ranks:maybe-one-node");
    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++) {
        Term *term = add_term(vocabulary, (Term){TERM_VARIABLE, .name = variables[i], .number = i});
        phrase_tree_add(&knowledge->phrases, knowledge->arena, variables[i], term);
    }
}

/* A phrase ignores punctuation, so a regular expression would load and match something else. The
 * alternatives of "(a|b)" arrive here apart, which leaves a parenthesis that was never opened. */
static bool looks_like_regex(const char *phrase) {
    static const char *const marks[] = {"\\", ".*", ".+", "(?",   ")?",   ")+",  ")*",
                                        "]+", "]*", "]?", "0-9]", "a-z]", "A-Z]"};
    FOR_EACH_ELEMENT (mark, marks)
        if (strstr(phrase, *mark))
            return true;
    const char *dollar = strrchr(phrase, '$');
    return phrase[0] == '^' || (dollar && !dollar[1]) || phrase[strcspn(phrase, "()")] == ')';
}

/* Returns the number of words in the phrase. */
static int add_phrase(Vocabulary *vocabulary, const Place *place, const char *phrase,
                      const Term *term, Error *error) {
    Knowledge *knowledge = vocabulary->knowledge;
    if (strpbrk(phrase, "@&"))
        return place_error(place, error, "the phrase '%s' cannot have '@' or '&' in it", phrase);
    if (looks_like_regex(phrase))
        return place_error(place, error,
                           "'%s' looks like part of a regular expression; write whole phrases "
                           "between '|', with '*' for a word and '#' for a number",
                           phrase);
    int r = phrase_tree_add(&knowledge->phrases, knowledge->arena, phrase, term);
    if (r == -E2BIG)
        return place_error(place, error, "a phrase has more than %d words", PHRASE_WORDS_MAX);
    if (r < 0)
        return place_error(place, error, "the phrase '%s' must start with a word", phrase);
    return r;
}

static int add_phrases(Vocabulary *vocabulary, const Setting *setting, const Term *term,
                       Error *error) {
    char *rest = arena_string(vocabulary->knowledge->arena, setting->value);
    for (const char *phrase; (phrase = list_next(&rest, "|"));) {
        if (term->kind == TERM_CODE_NUMBER && !strchr(phrase, '#'))
            return place_error(&setting->place, error, "'%s' has no '#' for the number", phrase);
        int r = add_phrase(vocabulary, &setting->place, phrase, term, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static Term *find_or_add_code(Vocabulary *vocabulary, Term *table, uint64_t number) {
    Arena *arena = vocabulary->knowledge->arena;
    const char *name = arena_printf(arena, "%s:%" PRIu64, table->name, number);
    Term *code = vocabulary_find(vocabulary, name);
    if (code)
        return code;
    code = add_term(vocabulary,
                    (Term){TERM_CODE, .owner = table, .number = number, .weight = WEIGHT_FIELD});
    add_name(vocabulary, name, code);
    *ARENA_APPEND(arena, table->codes, table->code_count) = code;
    return code;
}

static int add_code(Vocabulary *vocabulary, Term *table, const Setting *setting, Error *error) {
    Arena *arena = vocabulary->knowledge->arena;
    const char *hexadecimal = string_after(setting->key, "0x");
    uint64_t number = 0;
    if (number_parse(string_or(hexadecimal, setting->key), hexadecimal ? 16 : 10, &number) < 0)
        return place_error(&setting->place, error,
                           "'%s' is neither a number nor title, context or number", setting->key);
    Term *code = find_or_add_code(vocabulary, table, number);
    add_name(vocabulary, arena_printf(arena, "%s:%s", table->name, setting->key), code);

    char *rest = arena_string(arena, setting->value);
    for (char *wording; (wording = list_next(&rest, "|"));) {
        const Term *term = code;
        size_t length = strlen(wording);
        if (wording[0] == '(' && wording[length - 1] == ')') {
            wording = arena_copy(arena, wording + 1, length - 2);
            term = add_term(vocabulary, (Term){TERM_CODE_TEXT, .owner = code});
        }
        int r = add_phrase(vocabulary, &setting->place, wording, term, error);
        if (r < 0)
            return r;
        add_name(vocabulary, arena_printf(arena, "%s:%s", table->name, wording), code);
        if (!code->name)
            code->name = wording;
        else if (!code->title && strchr(wording, ' '))
            code->title = wording;
    }
    return 0;
}

static int add_setting(Vocabulary *vocabulary, Term *term, const Setting *setting, Error *error) {
    const char *key = setting->key;
    if (term->kind == TERM_TABLE) {
        if (string_equal(key, "title"))
            term->title = setting->value;
        else if (string_equal(key, "number"))
            return add_phrases(vocabulary, setting,
                               add_term(vocabulary, (Term){TERM_CODE_NUMBER, .owner = term}),
                               error);
        else if (!string_equal(key, "context"))
            return add_code(vocabulary, term, setting, error);
        return 0;
    }
    if (string_equal(key, "phrases"))
        return add_phrases(vocabulary, setting, term, error);
    if (string_equal(key, "version") && term->kind == TERM_LIBRARY)
        return add_phrases(vocabulary, setting,
                           add_term(vocabulary, (Term){TERM_VERSION, .owner = term}), error);
    return place_error(&setting->place, error, "this section has no key '%s', only phrases%s", key,
                       term->kind == TERM_LIBRARY ? " and version" : "");
}

int vocabulary_add_section(Vocabulary *vocabulary, const Section *section, Error *error) {
    Term model = {.name = section->name, .weight = WEIGHT_GENERAL};
    const char *name = section->name;
    if (string_equal(section->type, "words")) {
        model.kind = TERM_WORDS;
    } else if (string_equal(section->type, "library")) {
        model.kind = TERM_LIBRARY;
    } else if (string_equal(section->type, "operation")) {
        model.kind = TERM_OPERATION;
        model.weight = WEIGHT_FIELD;
    } else if (string_equal(section->type, "codes")) {
        model.kind = TERM_TABLE;
        model.title = section->name;
        name = arena_printf(vocabulary->knowledge->arena, "%s:*", section->name);
    } else {
        return place_error(&section->place, error,
                           "'%s' is not error, cause, words, library, operation or codes",
                           section->type);
    }
    Term *term = vocabulary_find(vocabulary, name);
    if (!term) {
        term = add_term(vocabulary, model);
        add_name(vocabulary, name, term);
    }
    if (term->kind != model.kind)
        return place_error(&section->place, error, "a section of another type is named '%s'", name);
    FOR_EACH (setting, section->settings, section->setting_count) {
        int r = add_setting(vocabulary, term, setting, error);
        if (r < 0)
            return r;
    }
    return 0;
}

/* `reference` is "NAME", or "TABLE:CODE" with any number of further codes after commas. */
static int add_references(Vocabulary *vocabulary, const Place *place, char *reference,
                          Clause *clause, Error *error) {
    Arena *arena = vocabulary->knowledge->arena;
    const char *table = strchr(reference, ':') ? list_next(&reference, ":") : NULL;
    for (const char *name; (name = list_next(&reference, ","));) {
        if (table)
            name = arena_printf(arena, "%s:%s", table, name);
        const Term *term = vocabulary_find(vocabulary, name);
        if (!term)
            return place_error(place, error, "no file defines @%s", name);
        *ARENA_APPEND(arena, clause->terms, clause->count) = term;
    }
    return 0;
}

static int add_spelt_phrase(Vocabulary *vocabulary, const Place *place, const char *phrase,
                            Clause *clause, Error *error) {
    Term *term = add_term(vocabulary, (Term){TERM_PHRASE, .name = phrase});
    int r = add_phrase(vocabulary, place, phrase, term, error);
    if (r < 0)
        return r;
    term->weight = r >= LONG_PHRASE_WORDS ? WEIGHT_LONG_PHRASE : WEIGHT_PHRASE;
    *ARENA_APPEND(vocabulary->knowledge->arena, clause->terms, clause->count) = term;
    return 0;
}

static int parse_clause(Vocabulary *vocabulary, const Place *place, char *text, Clause *clause,
                        Error *error) {
    clause->is_negated = *text == '!';
    text += clause->is_negated;
    clause->may_be_earlier = *text == '~';
    text += clause->may_be_earlier;
    for (char *item; (item = list_next(&text, "|"));) {
        if (item[0] == '!' || item[0] == '~')
            return place_error(place, error, "'%c' must stand at the start of a clause", item[0]);
        int r = item[0] == '@' ? add_references(vocabulary, place, item + 1, clause, error)
                               : add_spelt_phrase(vocabulary, place, item, clause, error);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Returns the clause that the fewest lines are likely to meet, or NULL if the line itself need meet
 * none. */
static const Clause *find_anchor(const Pattern *pattern) {
    const Clause *anchor = NULL;
    unsigned best = 0;
    FOR_EACH (clause, pattern->clauses, pattern->clause_count) {
        unsigned least = UINT_MAX;
        FOR_EACH (term, clause->terms, clause->count)
            least = (unsigned)u64_min(least, (*term)->weight);
        if (!clause->is_negated && !clause->may_be_earlier && (!anchor || least > best)) {
            anchor = clause;
            best = least;
        }
    }
    return anchor;
}

int vocabulary_add_pattern(Vocabulary *vocabulary, const Setting *setting, Pattern model,
                           Patterns *list, Error *error) {
    Knowledge *knowledge = vocabulary->knowledge;
    Arena *arena = knowledge->arena;
    Pattern *pattern = ARENA_NEW(arena, Pattern, 1);
    *pattern = model;
    pattern->index = knowledge->pattern_count++;
    char *rest = arena_string(arena, setting->value);
    for (char *text; (text = list_next(&rest, "&"));) {
        Clause *clause = ARENA_APPEND(arena, pattern->clauses, pattern->clause_count);
        int r = parse_clause(vocabulary, &setting->place, text, clause, error);
        if (r < 0)
            return r;
    }
    const Clause *anchor = find_anchor(pattern);
    if (!anchor)
        return place_error(&setting->place, error, "a pattern needs a clause without '!' or '~'");
    FOR_EACH (term, anchor->terms, pattern->role == PATTERN_CONTEXT ? 0 : anchor->count) {
        Patterns *anchored = &knowledge->terms[(*term)->index]->anchored;
        *ARENA_APPEND(arena, anchored->items, anchored->count) = pattern;
    }
    if (list)
        *ARENA_APPEND(arena, list->items, list->count) = pattern;
    return 0;
}

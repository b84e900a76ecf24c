#include "client/gdrctl/logs/line_parser.h"

/* A Python traceback or a help text of Open MPI names the operation this shortly before the code.
 */
#define EARLIER_LINES_MAX 20

LineParser *line_parser_new(Arena *arena, const Knowledge *knowledge) {
    LineParser *parser = ARENA_NEW(arena, LineParser, 1);
    parser->knowledge = knowledge;
    parser->marks = ARENA_NEW(arena, TermMark, knowledge->term_count);
    parser->terms = ARENA_NEW(arena, const Term *, knowledge->term_count);
    return parser;
}

static bool line_has(const LineParser *parser, const Term *term) {
    return parser->marks[term->index].serial == parser->serial;
}

static bool was_just_seen(const LineParser *parser, const Term *term) {
    const TermMark *mark = &parser->marks[term->index];
    return mark->serial > 0 && parser->position - mark->position <= EARLIER_LINES_MAX;
}

void line_parser_mark(LineParser *parser, const Term *term) {
    if (line_has(parser, term))
        return;
    parser->marks[term->index] = (TermMark){parser->serial, parser->position};
    parser->terms[parser->term_count++] = term;
    if (term->kind == TERM_CODE)
        line_parser_mark(parser, term->owner);
}

static void note_hit(void *context, const PhraseHit *hit) {
    LineParser *parser = context;
    const Term *term = hit->meaning;
    if (term->kind < TERM_CODE)
        line_parser_mark(parser, term);
    else if (parser->lead_count < LINE_HITS_MAX)
        parser->leads[parser->lead_count++] = *hit;
}

/* "CUDA error: invalid device context" starts with the words of CUDA_ERROR_INVALID_DEVICE. */
static bool runs_into_other_code(const LineParser *parser, const PhraseHit *hit) {
    const Term *code = hit->meaning;
    FOR_EACH (other, parser->leads, parser->lead_count) {
        const Term *rival = other->meaning;
        if (rival->kind == TERM_CODE && rival != code && rival->owner == code->owner &&
            other->first <= hit->last && other->last > hit->last)
            return true;
    }
    return false;
}

static void decode_names(LineParser *parser) {
    FOR_EACH (lead, parser->leads, parser->lead_count)
        if (((const Term *)lead->meaning)->kind == TERM_CODE && !runs_into_other_code(parser, lead))
            line_parser_mark(parser, lead->meaning);
}

static bool may_take_code(const LineParser *parser, const Term *table) {
    if (line_has(parser, table))
        return false;
    unsigned weight;
    const Term *term;
    FOR_EACH (pattern, table->context.items, table->context.count)
        if (line_parser_matches(parser, *pattern, &weight, &term))
            return true;
    return table->context.count == 0;
}

static void decode_numbers(LineParser *parser) {
    FOR_EACH (lead, parser->leads, parser->lead_count) {
        const Term *term = lead->meaning;
        uint64_t number;
        if (term->kind != TERM_CODE_NUMBER || !may_take_code(parser, term->owner) ||
            !word_number(lead->number, &number))
            continue;
        FOR_EACH (code, term->owner->codes, term->owner->code_count)
            if ((*code)->number == number)
                line_parser_mark(parser, *code);
    }
}

/* One wording can be a part of another, as "invalid device" is, so the longest goes first. */
static void decode_wordings(LineParser *parser) {
    for (;;) {
        const PhraseHit *longest = NULL;
        FOR_EACH (lead, parser->leads, parser->lead_count) {
            const Term *term = lead->meaning;
            if (term->kind == TERM_CODE_TEXT &&
                (!longest || lead->last - lead->first > longest->last - longest->first) &&
                may_take_code(parser, term->owner->owner))
                longest = lead;
        }
        if (!longest)
            return;
        line_parser_mark(parser, ((const Term *)longest->meaning)->owner);
    }
}

void line_parser_parse(LineParser *parser, const LogLine *line, uint64_t position) {
    parser->serial++;
    parser->position = position;
    parser->term_count = parser->lead_count = 0;
    words_split(&parser->words, line->text);
    phrase_tree_search(&parser->knowledge->phrases, &parser->words, note_hit, parser);
    parser->level = line_find_level(line->text, &parser->words);
    if (parser->level != LINE_LEVEL_NONE)
        line_parser_mark(parser, parser->knowledge->levels[parser->level]);
    decode_names(parser);
    decode_wordings(parser);
    decode_numbers(parser);
}

const Term *line_parser_find(const LineParser *parser, TermKind kind) {
    FOR_EACH (term, parser->terms, parser->term_count)
        if ((*term)->kind == kind)
            return *term;
    return NULL;
}

/* Returns the most telling term by which the line meets the clause, or NULL. */
static const Term *find_term(const LineParser *parser, const Clause *clause) {
    const Term *best = NULL;
    FOR_EACH (term, clause->terms, clause->count)
        if ((clause->may_be_earlier ? was_just_seen(parser, *term) : line_has(parser, *term)) &&
            (!best || (*term)->weight > best->weight))
            best = *term;
    return best;
}

bool line_parser_matches(const LineParser *parser, const Pattern *pattern, unsigned *ret_weight,
                         const Term **ret_term) {
    unsigned weight = 0;
    const Term *best = NULL;
    FOR_EACH (clause, pattern->clauses, pattern->clause_count) {
        const Term *term = find_term(parser, clause);
        if (clause->is_negated == (term != NULL))
            return false;
        if (!term)
            continue;
        /* What only an earlier line has tells less than what this one has. */
        weight += line_has(parser, term) ? term->weight : (term->weight + 1) / 2;
        if (!best || term->weight > best->weight)
            best = term;
    }
    *ret_weight = weight;
    *ret_term = best;
    return true;
}

/* Reduces a line to the terms that it has, and holds patterns against them.
 *
 * The phrases give the library, the operation and the codes that are spelt out. A bare number, or a
 * wording such as "invalid argument", could be from any table. It becomes a code only if the line
 * has that table's context and does not spell out another of its codes. */
#pragma once

#include "client/gdrctl/logs/knowledge.h"

#define LINE_HITS_MAX 512

/* When a term was last seen. */
typedef struct {
    uint64_t serial;   /* of the line; 0 is never */
    uint64_t position; /* of that line in all the files */
} TermMark;

typedef struct {
    const Knowledge *knowledge;
    TermMark *marks; /* by the term's index */
    uint64_t serial; /* This counts each piece of a long line, and each string of a JSON line. */
    uint64_t position;

    /* The rest describes the last line. */
    Words words;
    LineLevel level;
    const Term **terms; /* each once, with room for all */
    size_t term_count;
    PhraseHit leads[LINE_HITS_MAX]; /* the hits of the kinds from TERM_CODE on */
    size_t lead_count;
} LineParser;

LineParser *line_parser_new(Arena *arena, const Knowledge *knowledge);
/* `position` is the line's number, counted through all the files. */
void line_parser_parse(LineParser *parser, const LogLine *line, uint64_t position);
/* Adds a term to those of the last line. */
void line_parser_mark(LineParser *parser, const Term *term);
/* Returns the first term of that kind in the line, or NULL. */
const Term *line_parser_find(const LineParser *parser, TermKind kind);
/* Returns whether the line matches. If so, `*ret_weight` says how much the pattern tells, and
 * `*ret_term` is the most telling of its terms that the line has. */
bool line_parser_matches(const LineParser *parser, const Pattern *pattern, unsigned *ret_weight,
                         const Term **ret_term);

/* What gdrctl knows about the errors in logs and about their causes. knowledge/README.md describes
 * the files that it comes from, and the names here are those of their sections and keys.
 *
 * Whatever a line can have is a term: a phrase, a library, an operation, a code or a level. A
 * pattern is a condition on terms. Each pattern is attached to the terms of its most telling
 * clause, so a line is held only against the few patterns whose rare part it has. */
#pragma once

#include "client/gdrctl/logs/log_fields.h"
#include "client/gdrctl/logs/rank_places.h"
#include "common/program/string_set.h"

typedef struct Term Term;
typedef struct Pattern Pattern;
typedef struct KnownError KnownError;

typedef enum {
    TERM_PHRASE, /* one that a pattern spells out */
    TERM_WORDS,
    TERM_LIBRARY,
    TERM_OPERATION,
    TERM_LEVEL,
    TERM_RANKS, /* where the ranks were, which the whole log tells */
    TERM_TABLE, /* any code of a table */
    TERM_CODE,
    /* The rest are not named in patterns. They lead the reader to something about their owner. */
    TERM_CODE_TEXT,   /* a wording of a code that counts only in its table's context */
    TERM_CODE_NUMBER, /* what precedes the number of a table's code */
    TERM_VERSION,     /* what precedes a library's version */
    TERM_VARIABLE,    /* the name of an environment variable */
} TermKind;

/* The alternatives of a clause, or the patterns of one key. One of them must hold. */
typedef struct {
    const Pattern **items;
    size_t count;
} Patterns;

struct Term {
    TermKind kind;
    size_t index; /* among all terms */
    const char *name;
    const Term *owner; /* a code's table; and see TermKind */
    unsigned weight;   /* how much it tells about a line */
    Patterns anchored; /* those to try on a line that has this term */

    uint64_t number;   /* of a code; or a variable's place in log_variable_names */
    const char *title; /* of a table or a code */
    Patterns context;  /* of a table */
    const Term **codes;
    size_t code_count;
};

typedef struct {
    const Term **terms; /* A line needs one of them. */
    size_t count;
    bool is_negated;
    bool may_be_earlier; /* One of the lines just before will do. */
} Clause;

typedef enum {
    PATTERN_NOTED,   /* The digest only notes that a line matched. */
    PATTERN_SHOWS,   /* A line that matches shows `error`. */
    PATTERN_CANCELS, /* A line that matches undoes `error`. */
    PATTERN_CONTEXT, /* It is tried on demand, and is attached to no term. */
} PatternRole;

struct Pattern {
    size_t index; /* among all patterns, in the order of the files */
    PatternRole role;
    const KnownError *error;
    Clause *clauses;
    size_t clause_count;
};

/* Errors lead a report in this order. */
typedef enum {
    KIND_ERROR,
    KIND_CLUE,
    KIND_FALLBACK,
    KIND_CONSEQUENCE,
    KIND_UNKNOWN,
    KIND_HARMLESS,
    KIND_SUCCESS,
    KIND_COUNT,
} ErrorKind;

/* When an error or a cause is considered at all. */
typedef struct {
    Patterns only_if;
    Patterns unless;
    const char *requirement; /* one of REQUIREMENTS, or NULL */
} Conditions;

struct KnownError {
    size_t index; /* among all errors */
    const char *name;
    const char *title;
    ErrorKind kind;
    const KnownError *like; /* the more general error, or NULL */
    StringSet causes;       /* codes, the likeliest first */
    Conditions conditions;
    bool has_pattern;
};

typedef struct {
    const Term *library;
    const char *text;
} LibraryRemedy;

/* If the code is also that of a finding, gdrd judges the cause, and any member may be empty. */
typedef struct {
    const char *code;
    const char *summary;
    const char *remedy;
    LibraryRemedy *library_remedies;
    size_t library_remedy_count;
    Patterns hints;
    Patterns platforms;   /* hints that the description of the node must match */
    StringSet peer_facts; /* those that point to it if they differ between the two ends */
    Conditions conditions;
    const Term *versions_of; /* the library in which this is a fault, or NULL */
    const char *first_version;
    const char *fixed_version;
} KnownCause;

typedef struct {
    Arena *arena;
    PhraseTree phrases; /* Their meanings are terms. */
    Term **terms;
    size_t term_count;
    size_t pattern_count;
    const Term *levels[LINE_LEVEL_COUNT];
    const Term *ranks[RANKS_VERDICT_COUNT]; /* NULL for RANKS_ELSEWHERE */
    KnownError **errors;
    size_t error_count;
    KnownCause **causes;
    size_t cause_count;
} Knowledge;

KnownCause *knowledge_find_cause(const Knowledge *knowledge, const char *code);
/* Returns the most general error that this one is like, whose name is that of the symptom. */
const KnownError *known_error_root(const KnownError *error);
const char *error_kind_name(ErrorKind kind);

#include "client/gdrctl/logs/ranking.h"

#include "client/gdrctl/json_tree.h"
#include "client/gdrctl/logs/platform.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/finding_codes.h"
#include "proto/types/software.h"

/* These multiply a cause's points. The first cause of the first error starts with one. */
#define FACTOR_PER_LATER_ERROR 0.6
#define FACTOR_ECHO 0.3
#define FACTOR_UNKNOWN_ERROR 0.2
#define FACTOR_HINTED 6.0
#define FACTOR_PLATFORM 4.0
#define FACTOR_PRESENT 5.0
#define FACTOR_ABSENT_ON_OTHER_NODE 0.2
/* The caller's limits and devices say little about the job's. */
#define FACTOR_ABSENT_FOR_CALLER 0.6
/* A finding that no error lists ranks like the fourth cause of the first error. */
#define POINTS_OF_UNLISTED_FINDING 0.25

typedef enum {
    STANDING_RULED_OUT,
    STANDING_POSSIBLE,
    STANDING_HOLDS,
} Standing;

/* One error, while its causes are added. */
typedef struct {
    Ranking *ranking;
    Arena *arena;
    const Sighting *seen;
    const json_object *reply;
    const char *symptom;
    bool is_echo;
    bool is_foreign; /* The error is from another host. */
    double weight;
    size_t place; /* how many of its causes so far are neither ruled out nor absent */
} Lister;

static Standing standing_of(const json_object *cause) {
    if (field_is(cause, FIELD_STANDING, VALUE_STANDING_HOLDS))
        return STANDING_HOLDS;
    return field_is(cause, FIELD_STANDING, VALUE_STANDING_RULED_OUT) ? STANDING_RULED_OUT
                                                                     : STANDING_POSSIBLE;
}

/* Only a cause that holds for the log's errors makes the exit status 1. */
static void set_standing(json_object *cause, const char *standing) {
    field_set_string(cause, FIELD_STANDING, standing);
    if (standing_of(cause) != STANDING_HOLDS &&
        field_is(cause, FIELD_SEVERITY, VALUE_SEVERITY_ERROR))
        field_set_string(cause, FIELD_SEVERITY, VALUE_SEVERITY_WARNING);
}

static void append_string(Arena *arena, json_object *cause, JsonKey key, const char *string) {
    StringSet strings = {0};
    FOR_EACH_JSON (item, field(cause, key))
        string_set_add(arena, &strings, string_or(value_string(item), ""));
    string_set_add(arena, &strings, string);
    field_set_strings(cause, key, strings.items, strings.count);
}

/* The copy shares its values with the original, so they may be replaced but not changed. */
static json_object *copy_cause(json_object *original) {
    json_object *copy = object_new();
    json_object_object_foreach (original, key, value)
        field_set(copy, map_key(key), json_object_get(value));
    return copy;
}

/* Takes `cause` over. Two findings of one code stay apart only if both hold and say different
 * things. */
static void merge_cause(Ranking *ranking, json_object *cause, const char *symptom, double points) {
    Arena *arena = ranking->digest->arena;
    RankedCause *kept = NULL;
    FOR_EACH (entry, ranking->causes, ranking->count) {
        bool both_hold =
            standing_of(entry->json) == STANDING_HOLDS && standing_of(cause) == STANDING_HOLDS;
        if (field_is(entry->json, FIELD_CODE, field_string(cause, FIELD_CODE)) &&
            (!both_hold ||
             field_is(entry->json, FIELD_SUMMARY, field_string(cause, FIELD_SUMMARY))))
            kept = entry;
    }
    if (!kept)
        kept = ARENA_APPEND(arena, ranking->causes, ranking->count);
    kept->points += points;
    Standing standing = standing_of(cause);
    if (!kept->json || standing > standing_of(kept->json)) {
        json_object_put(kept->json);
        kept->json = MOVE(cause);
    }
    if (symptom && standing == standing_of(kept->json))
        append_string(arena, kept->json, FIELD_SYMPTOMS, symptom);
    json_object_put(cause);
}

/* The remedy of the library that spoke is best. If none did, any library in the log will do. */
static void fit_remedy(const Lister *lister, const KnownCause *known, json_object *cause) {
    const char *addition = NULL;
    FOR_EACH (remedy, known->library_remedies, known->library_remedy_count)
        if (remedy->library == lister->seen->library ||
            (!addition && log_digest_has(lister->ranking->digest, remedy->library)))
            addition = remedy->text;
    if (addition)
        field_set_string(cause, FIELD_REMEDY,
                         arena_printf(lister->arena, "%s %s",
                                      string_or(field_string(cause, FIELD_REMEDY), ""), addition));
}

/* A cause that this node does not show may still hold on the node that wrote the log. It stays in
 * the list, but does not push the causes after it down. */
static double take_place(Lister *lister, const json_object *cause) {
    if (standing_of(cause) == STANDING_RULED_OUT)
        return 0;
    double points = lister->weight / (double)(lister->place + 1);
    if (field_is(cause, FIELD_OBSERVED, VALUE_OBSERVED_ABSENT))
        return points *
               (lister->is_foreign ? FACTOR_ABSENT_ON_OTHER_NODE : FACTOR_ABSENT_FOR_CALLER);
    lister->place++;
    bool is_present = field_is(cause, FIELD_OBSERVED, VALUE_OBSERVED_PRESENT);
    /* A fault of the node does not become likelier for a timeout that another failure explains. */
    bool is_explained = lister->is_echo && lister->seen->error->kind == KIND_CONSEQUENCE;
    return is_present && !is_explained ? points * FACTOR_PRESENT : points;
}

/* Where the ranks were is no mere hint. If the log shows it, the cause holds. */
static void cite_places_of_ranks(const LogDigest *digest, const Term *verdict, json_object *cause) {
    field_set_strings(cause, FIELD_EVIDENCE, &digest->ranks_evidence, 1);
    if (verdict != digest->knowledge->ranks[RANKS_ON_ONE_NODE])
        return;
    field_set_string(cause, FIELD_SEVERITY, VALUE_SEVERITY_WARNING);
    set_standing(cause, VALUE_STANDING_HOLDS);
}

/* Adds the signs of a cause to its evidence, and returns the factor that they earn it. */
static double weigh_signs(const Lister *lister, const KnownCause *known, json_object *cause) {
    Arena *arena = lister->arena;
    const Term *hint = log_digest_find(lister->ranking->digest, &known->hints);
    if (hint && hint->kind == TERM_RANKS)
        cite_places_of_ranks(lister->ranking->digest, hint, cause);
    else if (hint)
        append_string(arena, cause, FIELD_EVIDENCE,
                      arena_printf(arena, "the log points to it, with '%s'", hint->name));
    const Term *trait = platform_find(lister->ranking->platform, &known->platforms);
    if (trait)
        append_string(arena, cause, FIELD_EVIDENCE,
                      arena_printf(arena, "it is likelier on a node with '%s'", trait->name));
    return (hint ? FACTOR_HINTED : 1) * (trait ? FACTOR_PLATFORM : 1);
}

/* Takes `cause` over. `known` may be NULL. */
static void list_cause(Lister *lister, const KnownCause *known, json_object *cause) {
    double points = take_place(lister, cause);
    if (known && points > 0)
        points *= weigh_signs(lister, known, cause);
    if (known)
        fit_remedy(lister, known, cause);
    if (lister->is_echo && standing_of(cause) == STANDING_HOLDS) {
        set_standing(cause, VALUE_STANDING_POSSIBLE);
        append_string(lister->arena, cause, FIELD_EVIDENCE,
                      "that is so on this node, but need not be what made the job fail");
    }
    bool is_guess = lister->seen->error->kind == KIND_UNKNOWN;
    merge_cause(lister->ranking, cause, is_guess ? NULL : lister->symptom, points);
}

/* Returns the evidence that the job's version of a library lacks the fault, or NULL. */
static const char *why_version_excludes(const Lister *lister, const KnownCause *known) {
    const Term *library = known->versions_of;
    const char *version = library ? log_digest_version(lister->ranking->digest, library) : NULL;
    if (!version)
        return NULL;
    bool is_earlier = known->first_version && version_is_before(version, known->first_version);
    bool is_later = known->fixed_version && !version_is_before(version, known->fixed_version);
    if (!is_earlier && !is_later)
        return NULL;
    return arena_printf(lister->arena, "%s %s is %s than the versions known to have this fault",
                        library->name, version, is_later ? "newer" : "older");
}

static const char *describe_error(const Lister *lister) {
    const Sighting *seen = lister->seen;
    if (seen->error->kind == KIND_UNKNOWN)
        return "this is a guess: the error is not known, but the library often fails for this";
    if (seen->code_count == 0)
        return "it fits the error, and the node's state cannot confirm it";
    return arena_printf(lister->arena, "it fits %s, and the node's state cannot confirm it",
                        seen->codes[0]->name);
}

static json_object *judge_known_cause(const Lister *lister, const KnownCause *known) {
    const char *requirement = known->conditions.requirement;
    const char *lacks =
        requirement ? field_string(field(lister->reply, FIELD_LACKS), map_key(requirement)) : NULL;
    const char *why_not = why_version_excludes(lister, known);
    if (!why_not && !lister->is_foreign)
        why_not = lacks;
    const char *evidence = string_or(why_not, describe_error(lister));

    json_object *cause = object_new();
    field_set_string(cause, FIELD_CODE, known->code);
    field_set_string(cause, FIELD_SEVERITY, VALUE_SEVERITY_INFO);
    field_set_string(cause, FIELD_SUMMARY, known->summary);
    field_add_array(cause, FIELD_SUBJECTS);
    field_set_strings(cause, FIELD_EVIDENCE, &evidence, 1);
    field_set_string(cause, FIELD_REMEDY, known->remedy);
    field_set_bool(cause, FIELD_ACCEPTED, false);
    field_set_string(cause, FIELD_STANDING,
                     why_not ? VALUE_STANDING_RULED_OUT : VALUE_STANDING_POSSIBLE);
    field_add_array(cause, FIELD_SYMPTOMS);
    field_set_string(cause, FIELD_OBSERVED, lacks ? VALUE_OBSERVED_ABSENT : NULL);
    return cause;
}

/* The knowledge may reword a finding for the case that no rule has raised it. */
static json_object *reword(json_object *judged, const KnownCause *known) {
    json_object *cause = copy_cause(judged);
    if (!known || standing_of(cause) == STANDING_HOLDS ||
        field_is(cause, FIELD_OBSERVED, VALUE_OBSERVED_PRESENT))
        return cause;
    if (known->summary)
        field_set_string(cause, FIELD_SUMMARY, known->summary);
    if (known->remedy)
        field_set_string(cause, FIELD_REMEDY, known->remedy);
    return cause;
}

static void list_code(Lister *lister, const char *code) {
    const LogDigest *digest = lister->ranking->digest;
    const KnownCause *known = knowledge_find_cause(digest->knowledge, code);
    if (known && !log_digest_allows(digest, &known->conditions))
        return;
    bool is_judged = false;
    const JsonKey lists[] = {FIELD_FINDINGS, FIELD_RULED_OUT};
    FOR_EACH_ELEMENT (list, lists)
        FOR_EACH_JSON (judged, field(lister->reply, *list))
            if (field_is(judged, FIELD_CODE, code)) {
                is_judged = true;
                list_cause(lister, known, reword(judged, known));
            }
    if (!is_judged && known && known->summary && known->remedy)
        list_cause(lister, known, judge_known_cause(lister, known));
}

StringSet known_error_causes(Arena *arena, const KnownError *error) {
    StringSet codes = {0};
    for (; error; error = error->like)
        string_set_add_all(arena, &codes, &error->causes);
    return codes;
}

void ranking_add_error(Ranking *ranking, const Sighting *seen, const json_object *reply,
                       bool is_echo) {
    Lister lister = {.ranking = ranking,
                     .arena = ranking->digest->arena,
                     .seen = seen,
                     .reply = reply,
                     .symptom = known_error_root(seen->error)->name,
                     .is_echo = is_echo,
                     .weight = is_echo ? FACTOR_ECHO : 1};
    lister.is_foreign = field_is_true(field(reply, FIELD_FOREIGN), map_key(lister.symptom));
    if (seen->error->kind == KIND_UNKNOWN)
        lister.weight = FACTOR_UNKNOWN_ERROR;
    for (size_t i = 0; i < ranking->error_count; i++)
        lister.weight *= FACTOR_PER_LATER_ERROR;
    ranking->error_count++;

    StringSet codes = known_error_causes(lister.arena, seen->error);
    const JsonKey lists[] = {FIELD_FINDINGS, FIELD_RULED_OUT};
    FOR_EACH_ELEMENT (list, lists)
        FOR_EACH_JSON (judged, field(reply, *list))
            string_set_add(lister.arena, &codes, string_or(field_string(judged, FIELD_CODE), ""));
    FOR_EACH (code, codes.items, codes.count)
        list_code(&lister, *code);
}

void ranking_add_finding(Ranking *ranking, json_object *finding, const char *standing,
                         const char *evidence) {
    /* A cause that an error lists has been judged for that error, which tells more. */
    FOR_EACH (listed, ranking->causes, ranking->count)
        if (string_equal(standing, VALUE_STANDING_POSSIBLE) &&
            field_is(listed->json, FIELD_CODE, field_string(finding, FIELD_CODE)))
            return;
    json_object *cause = copy_cause(finding);
    set_standing(cause, standing);
    if (!field(cause, FIELD_SYMPTOMS))
        field_add_array(cause, FIELD_SYMPTOMS);
    field_set_string(cause, FIELD_OBSERVED, VALUE_OBSERVED_PRESENT);
    append_string(ranking->digest->arena, cause, FIELD_EVIDENCE, evidence);
    merge_cause(ranking, cause, NULL, POINTS_OF_UNLISTED_FINDING);
}

void ranking_promote(Ranking *ranking, const char *code, const char *evidence, bool holds) {
    FOR_EACH (cause, ranking->causes, ranking->count)
        if (field_is(cause->json, FIELD_CODE, code) &&
            standing_of(cause->json) != STANDING_RULED_OUT) {
            cause->points += FACTOR_HINTED;
            if (holds)
                set_standing(cause->json, VALUE_STANDING_HOLDS);
            if (holds && field_is(cause->json, FIELD_SEVERITY, VALUE_SEVERITY_INFO))
                field_set_string(cause->json, FIELD_SEVERITY, VALUE_SEVERITY_WARNING);
            field_set_string(cause->json, FIELD_OBSERVED, VALUE_OBSERVED_PRESENT);
            if (!finding_code_exists(code, strlen(code)))
                field_add_array(cause->json, FIELD_EVIDENCE);
            append_string(ranking->digest->arena, cause->json, FIELD_EVIDENCE, evidence);
        }
}

bool ranking_has_cause_that_holds(const Ranking *ranking) {
    FOR_EACH (cause, ranking->causes, ranking->count)
        if (standing_of(cause->json) == STANDING_HOLDS)
            return true;
    return false;
}

static bool goes_before(const RankedCause *a, const RankedCause *b) {
    Standing standing = standing_of(a->json);
    if (standing != standing_of(b->json))
        return standing > standing_of(b->json);
    /* The exit status rests on the errors that hold, so these must not be cut off. */
    bool is_error = field_is(a->json, FIELD_SEVERITY, VALUE_SEVERITY_ERROR);
    if (standing == STANDING_HOLDS &&
        is_error != field_is(b->json, FIELD_SEVERITY, VALUE_SEVERITY_ERROR))
        return is_error;
    return a->points > b->points;
}

void ranking_write(Ranking *ranking, json_object *result) {
    /* This is an insertion sort because qsort() is not stable. */
    RankedCause *causes = ranking->causes;
    for (size_t i = 1; i < ranking->count; i++)
        for (size_t at = i; at > 0 && goes_before(&causes[at], &causes[at - 1]); at--) {
            RankedCause earlier = causes[at - 1];
            causes[at - 1] = causes[at];
            causes[at] = earlier;
        }
    json_object *findings = field_add_array(result, FIELD_FINDINGS);
    json_object *ruled_out = field_add_array(result, FIELD_RULED_OUT);
    FOR_EACH (cause, causes, ranking->count) {
        json_object *list = standing_of(cause->json) == STANDING_RULED_OUT ? ruled_out : findings;
        if (list == ruled_out || array_length(findings) < RANKED_CAUSES_MAX)
            memory_require(json_object_array_add(list, json_object_get(cause->json)) == 0);
    }
}

void ranking_release(Ranking *ranking) {
    FOR_EACH (cause, ranking->causes, ranking->count)
        json_object_put(cause->json);
}

#include "client/gdrctl/fail_on.h"

#include "proto/finding_codes.h"

static const char *const severities[] = {"info", "warning", "error", "never"};

static size_t position(const char *const *words, size_t count, const char *word) {
    size_t at = 0;
    while (at < count && !string_equal(words[at], word))
        at++;
    return at;
}

static size_t rank_of(const char *word) {
    return position(severities, ARRAY_LENGTH(severities), word);
}

int fail_on_check(const Invocation *invocation, Error *error) {
#define FINDING_NAME(symbol, name) name,
    static const char *const codes[] = {FINDING_CODES(FINDING_NAME)};
#undef FINDING_NAME
    const WordList *words = &invocation->lists[OPTION_FAIL_ON];
    FOR_EACH (word, words->items, words->count)
        if (rank_of(*word) == ARRAY_LENGTH(severities) &&
            position(codes, ARRAY_LENGTH(codes), *word) == ARRAY_LENGTH(codes))
            return error_set_invalid(
                error, "fail-on",
                "Give info, warning, error, never, or codes from docs/findings.md.",
                "'%s' is neither a severity nor the code of a finding", *word);
    return 0;
}

int fail_on_status(const Invocation *invocation, json_object *answer) {
    const WordList *words = &invocation->lists[OPTION_FAIL_ON];
    FOR_EACH_JSON (finding, field(answer, "findings")) {
        if (field_is_true(finding, "accepted"))
            continue;
        const char *severity = field_string(finding, "severity");
        if (words->count == 0 && string_equal(severity, "error"))
            return EXIT_NO;
        FOR_EACH (word, words->items, words->count)
            if (field_is(finding, "code", *word) || (rank_of(*word) <= rank_of(severity) &&
                                                     rank_of(severity) < ARRAY_LENGTH(severities)))
                return EXIT_NO;
    }
    return EXIT_YES;
}

#include "client/gdrctl/logs/log_digest.h"

#include <ctype.h>

#include "client/gdrctl/logs/log_file.h"
#include "proto/io.gdrd.node.h"

#define VALUE_BYTES_MAX 1000
#define VERSION_BYTES_MAX 16
/* A pattern of no more than this weight names neither an operation, nor a code, nor a phrase. */
#define GENERAL_WEIGHT_MAX 2
#define KIND_PRECEDENCE 100
/* Fewer words are the value of a JSON key such as "severity", and no message. */
#define UNKNOWN_ERROR_WORDS_MIN 3

/* The pattern that says best what a line shows. */
typedef struct {
    const Pattern *pattern;
    unsigned precedence;
} Choice;

static void copy_span(char *to, size_t size, Span span) {
    size_t length = u64_min(span.length, size - 1);
    if (length > 0)
        memcpy(to, span.text, length);
    to[length] = '\0';
}

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

static bool is_inside_word(const char *line, const char *at) {
    return at > line && is_word_character(at[-1]);
}

/* Only a whole word counts, so that "mlx5_1" is not found in "mlx5_10". */
static bool has_word(const char *line, const char *word) {
    size_t length = strlen(word);
    for (const char *at = line; length > 0 && (at = strstr(at, word)); at++)
        if (!is_inside_word(line, at) && !is_word_character(at[length]))
            return true;
    return false;
}

/* Returns the name's index, or the count if the list lacks it. */
static size_t names_find(const LogNames *names, Span name) {
    size_t at = 0;
    while (at < names->count && (strncmp(names->items[at], name.text, name.length) != 0 ||
                                 names->items[at][name.length] != '\0'))
        at++;
    return at;
}

/* Adds the name unless the list has it, or has `limit` names already. */
static void names_add(LogNames *names, Span name, size_t limit) {
    if (names->count < limit && name.length <= LOG_NAME_BYTES_MAX &&
        names_find(names, name) == names->count)
        copy_span(names->items[names->count++], sizeof names->items[0], name);
}

static void note_host(const LogDigest *digest, LogNames *hosts, Span host) {
    if (!host.text)
        return;
    size_t limit = LOG_NAMES_MAX - LOG_OWN_HOSTS_MAX;
    FOR_EACH_ELEMENT (own, digest->own_hosts)
        if (hosts->count >= limit && host_is(host, *own))
            limit = LOG_NAMES_MAX;
    names_add(hosts, host, limit);
}

static void note_place(void *context, const PhraseHit *hit) {
    PhraseHit *wanted = context;
    if (hit->meaning == wanted->meaning && !wanted->first)
        wanted->first = hit->first;
}

/* Returns the line, or if it is long, the part around the term. */
static Span find_quote(const LogDigest *digest, const LogLine *line, const Term *term) {
    size_t start = strspn(line->text, " ");
    if (line->length > LOG_QUOTE_BYTES_MAX) {
        PhraseHit wanted = {.meaning = term};
        phrase_tree_search(&digest->knowledge->phrases, &digest->parser->words, note_place,
                           &wanted);
        size_t at = wanted.first ? (size_t)(wanted.first->text - line->text) : 0;
        if (at > LOG_QUOTE_BYTES_MAX / 2)
            start = at - LOG_QUOTE_BYTES_MAX / 2;
    }
    return (Span){line->text + start, line->length - start};
}

/* errno has no context, and so also claims the "invalid argument" or the "error 12" of another
 * table. Its code is kept only if there is no other. */
static void note_codes(Sighting *seen, const LineParser *parser) {
    const Term *without_context = NULL;
    FOR_EACH (term, parser->terms, parser->term_count) {
        if ((*term)->kind != TERM_CODE)
            continue;
        if ((*term)->owner->context.count == 0)
            without_context = without_context ? without_context : *term;
        else if (seen->code_count < LOG_CODES_MAX)
            seen->codes[seen->code_count++] = *term;
    }
    if (seen->code_count == 0 && without_context)
        seen->codes[seen->code_count++] = without_context;
}

static bool is_programs_own(const LineParser *parser, const LogLine *line) {
    return !line_parser_find(parser, TERM_LIBRARY) && !line_parser_find(parser, TERM_OPERATION) &&
           !line_parser_find(parser, TERM_CODE) &&
           line_has_local_exception(line->text, &parser->words);
}

static void note_first_line(LogDigest *digest, Sighting *seen, const LogLine *line,
                            const Pattern *pattern) {
    const LineParser *parser = digest->parser;
    *seen = (Sighting){.error = pattern->error,
                       .first_at = parser->serial,
                       .file = digest->file,
                       .line = line->number,
                       .time_s = line_find_time(&parser->words),
                       .is_programs_own = is_programs_own(parser, line),
                       .library = line_parser_find(parser, TERM_LIBRARY),
                       .operation = line_parser_find(parser, TERM_OPERATION)};
    unsigned weight = 0;
    const Term *term = NULL;
    line_parser_matches(parser, pattern, &weight, &term);
    copy_span(seen->text, sizeof seen->text, find_quote(digest, line, term));
    copy_span(seen->peer, sizeof seen->peer, line_find_peer(line->text));
    seen->has_rank = line_find_rank(line->text, &seen->rank);
    note_codes(seen, parser);
}

static void note_error(LogDigest *digest, const LogLine *line, const Pattern *pattern) {
    Sighting **slot = &digest->sightings[pattern->error->index];
    if (!*slot)
        *slot = ARENA_NEW(digest->arena, Sighting, 1);
    Sighting *seen = *slot;
    ErrorKind kind = pattern->error->kind;
    /* An exception tells more than an earlier line that has nothing but the level of an error. */
    bool tells_more = kind == KIND_UNKNOWN && !seen->is_programs_own && !seen->library &&
                      is_programs_own(digest->parser, line);
    if (seen->count == 0 || tells_more)
        note_first_line(digest, seen, line, pattern);
    seen->count++;
    seen->last_at = digest->error_at = digest->parser->serial;
    digest->file_shows_failure |= kind == KIND_ERROR || kind == KIND_CONSEQUENCE;
    LineLevel level = digest->parser->level;
    seen->level = (LineLevel)u64_max(seen->level, level ? level : LINE_LEVEL_ERROR);
    if (kind >= KIND_HARMLESS)
        return;
    note_host(digest, &seen->hosts, line_find_host(line->text));
    FOR_EACH_JSON (nic, digest->nics) {
        const char *name = string_or(field_string(nic, FIELD_NAME), "");
        if (has_word(line->text, name))
            names_add(&seen->devices, (Span){name, strlen(name)}, LOG_NAMES_MAX);
    }
}

/* One host's success does not undo another host's failure. */
static void cancel_error(LogDigest *digest, const LogLine *line, const KnownError *error) {
    Sighting *seen = digest->sightings[error->index];
    if (!seen || seen->count == 0 || seen->file != digest->file)
        return;
    LogNames *hosts = &seen->hosts;
    Span host = line_find_host(line->text);
    size_t at = host.text ? names_find(hosts, host) : 0;
    if (host.text && at < hosts->count)
        memmove(hosts->items[at], hosts->items[--hosts->count], sizeof hosts->items[0]);
    if (!host.text || hosts->count == 0)
        seen->count = 0;
}

static void note_version(LogDigest *digest, const LogLine *line, const PhraseHit *hit) {
    /* The "nccl version" at the end of "aws-ofi-nccl version" is not NCCL's. */
    const char *start = hit->first->text;
    if (start > line->text && (start[-1] == '-' || start[-1] == '_'))
        return;
    const char *version = hit->last->text + hit->last->length;
    version += strspn(version, " :=v");
    size_t length = strspn(version, "0123456789.");
    while (length > 0 && version[length - 1] == '.')
        length--;
    if (length > VERSION_BYTES_MAX || version[0] == '.' || !memchr(version, '.', length))
        return;

    /* Only the common length is compared, so that "2.21" and "2.21.5" are one version. */
    LoggedLibrary *known = &digest->libraries[((const Term *)hit->meaning)->owner->index];
    if (!known->version)
        known->version = arena_copy(digest->arena, version, length);
    else if (strncmp(known->version, version, u64_min(length, strlen(known->version))) != 0)
        known->versions_differ = true;
}

/* Returns where the value of the variable named at `at` starts, or NULL. */
static const char *find_value(const LogLine *line, const char *name, const char *at) {
    const char *rest = string_after(at, name);
    if (!rest || is_inside_word(line->text, at))
        return NULL;
    const char *reported =
        string_or(string_after(rest, " set by environment to "), string_after(rest, " set to "));
    if (reported)
        return reported;
    /* NAME=VALUE also occurs in the libraries' advice. It counts only at the start of a line, as
     * env and sh -x print it, or in a line that says that it lists variables. */
    bool lists_variables = line->text + strspn(line->text, "+ ") == at ||
                           strstr(line->text, "export ") || strcasestr(line->text, "env variable");
    return lists_variables ? string_after(rest, "=") : NULL;
}

static void note_variable(LogDigest *digest, const LogLine *line, const PhraseHit *hit) {
    const Term *variable = hit->meaning;
    if (digest->variables[variable->number])
        return;
    const char *value = find_value(line, variable->name, hit->first->text);
    if (!value)
        return;
    value += strspn(value, "'\"");
    size_t length = strcspn(value, " '\"");
    /* NCCL ends the sentence with a full stop. A '$' shows a script's text, not yet expanded. */
    if (length > 0 && value[length - 1] == '.')
        length--;
    if (length <= VALUE_BYTES_MAX && value[0] != '$')
        digest->variables[variable->number] = arena_copy(digest->arena, value, length);
}

static bool is_like(const KnownError *error, const KnownError *general) {
    for (const KnownError *above = error->like; above; above = above->like)
        if (above == general)
            return true;
    return false;
}

/* knowledge/README.md has these rules in words. */
static void consider(const LineParser *parser, Choice *best, const Pattern *pattern,
                     unsigned weight) {
    const KnownError *error = pattern->error;
    bool needs_failure = error->kind == KIND_ERROR || error->kind == KIND_CONSEQUENCE;
    if ((needs_failure && parser->level == LINE_LEVEL_INFO) ||
        (error->kind == KIND_UNKNOWN && parser->words.count < UNKNOWN_ERROR_WORDS_MIN))
        return;
    unsigned precedence = error->kind == KIND_UNKNOWN ? 0 : weight + 1;
    if (error->kind >= KIND_HARMLESS)
        precedence += 2 * KIND_PRECEDENCE;
    else if (error->kind < KIND_CONSEQUENCE && weight > GENERAL_WEIGHT_MAX)
        precedence += KIND_PRECEDENCE;

    const Pattern *rival = best->pattern;
    if (rival && is_like(rival->error, error))
        best->precedence = (unsigned)u64_max(best->precedence, precedence);
    else if (rival && is_like(error, rival->error))
        *best = (Choice){pattern, (unsigned)u64_max(best->precedence, precedence)};
    else if (!rival || precedence > best->precedence ||
             (precedence == best->precedence && pattern->index > rival->index))
        *best = (Choice){pattern, precedence};
}

static void try_pattern(LogDigest *digest, const LogLine *line, const Pattern *pattern,
                        Choice *best) {
    unsigned weight;
    const Term *term;
    if (digest->noted[pattern->index] ||
        !line_parser_matches(digest->parser, pattern, &weight, &term))
        return;
    if (pattern->role == PATTERN_SHOWS)
        consider(digest->parser, best, pattern, weight);
    else if (pattern->role == PATTERN_CANCELS)
        cancel_error(digest, line, pattern->error);
    else
        digest->noted[pattern->index] = term;
}

static void try_patterns(LogDigest *digest, const LogLine *line) {
    Choice best = {0};
    FOR_EACH (term, digest->parser->terms, digest->parser->term_count)
        FOR_EACH (pattern, (*term)->anchored.items, (*term)->anchored.count)
            try_pattern(digest, line, *pattern, &best);
    if (best.pattern)
        note_error(digest, line, best.pattern);
}

static void read_line(void *context, const LogLine *line) {
    LogDigest *digest = context;
    LineParser *parser = digest->parser;
    line_parser_parse(parser, line, digest->line_count + line->number);
    FOR_EACH (lead, parser->leads, parser->lead_count) {
        TermKind kind = ((const Term *)lead->meaning)->kind;
        if (kind == TERM_VERSION)
            note_version(digest, line, lead);
        else if (kind == TERM_VARIABLE)
            note_variable(digest, line, lead);
    }
    if (parser->level != LINE_LEVEL_NONE && line_parser_find(parser, TERM_LIBRARY))
        note_host(digest, &digest->hosts, line_find_host(line->text));
    if (parser->level == LINE_LEVEL_INFO)
        rank_places_read(digest->places, line, digest->file);
    try_patterns(digest, line);
}

static void read_record(void *context, const LogRecord *record) {
    LogDigest *digest = context;
    uint64_t previous_at = digest->record_at;
    digest->record_at = digest->parser->serial;
    if (digest->error_at <= previous_at || (!record->time[0] && !record->host[0]))
        return;
    FOR_EACH (slot, digest->sightings, digest->knowledge->error_count) {
        Sighting *seen = *slot;
        if (!seen || seen->last_at <= previous_at)
            continue;
        if (record->host[0])
            note_host(digest, &seen->collecting_hosts, (Span){record->host, strlen(record->host)});
        if (seen->first_at <= previous_at)
            continue;
        seen->collected_us = record_time_parse(record->time);
        if (seen->time_s == 0)
            seen->time_s = record_time_in_month(seen->collected_us);
    }
}

void log_digest_init(LogDigest *digest) {
    const Knowledge *knowledge = digest->knowledge;
    digest->parser = line_parser_new(digest->arena, knowledge);
    digest->places = ARENA_NEW(digest->arena, RankPlaces, 1);
    digest->sightings = ARENA_NEW(digest->arena, Sighting *, knowledge->error_count);
    digest->noted = ARENA_NEW(digest->arena, const Term *, knowledge->pattern_count);
    digest->libraries = ARENA_NEW(digest->arena, LoggedLibrary, knowledge->term_count);
}

int log_digest_read(LogDigest *digest, int fd, const char *file, Error *error) {
    const char *name = string_or(file, "standard input");
    LineReader reader = {.handle = read_line, .handle_record = read_record, .context = digest};
    digest->file = file;
    digest->file_shows_failure = false;
    int r = log_file_read(fd, name, &reader, error);
    if (r < 0)
        return r;
    digest->line_count += line_reader_finish(&reader);
    digest->file_is_binary = log_file_is_binary(&reader);
    return 0;
}

/* Only the whole log tells where the ranks were. So the line that showed their sockets is read once
 * more, now with the term that says so. */
void log_digest_finish(LogDigest *digest, json_object *gpus) {
    const RankPlaces *places = digest->places;
    RanksVerdict verdict =
        rank_places_judge(places, digest->own_hosts[0], gpus, &digest->ranks_evidence);
    if (verdict == RANKS_ELSEWHERE)
        return;
    digest->file = places->socket_file;
    line_parser_parse(digest->parser, &places->socket_line, digest->line_count);
    line_parser_mark(digest->parser, digest->knowledge->ranks[verdict]);
    try_patterns(digest, &places->socket_line);
}

const Term *log_digest_find(const LogDigest *digest, const Patterns *patterns) {
    FOR_EACH (pattern, patterns->items, patterns->count)
        if (digest->noted[(*pattern)->index])
            return digest->noted[(*pattern)->index];
    return NULL;
}

bool log_digest_allows(const LogDigest *digest, const Conditions *conditions) {
    return (conditions->only_if.count == 0 || log_digest_find(digest, &conditions->only_if)) &&
           !log_digest_find(digest, &conditions->unless);
}

const char *log_digest_version(const LogDigest *digest, const Term *library) {
    const LoggedLibrary *logged = &digest->libraries[library->index];
    return logged->versions_differ ? NULL : logged->version;
}

bool log_digest_has(const LogDigest *digest, const Term *library) {
    return digest->parser->marks[library->index].serial > 0;
}

StringSet log_names_to_set(Arena *arena, const LogNames *names) {
    StringSet set = {0};
    for (size_t i = 0; i < names->count; i++)
        string_set_add(arena, &set, names->items[i]);
    return set;
}

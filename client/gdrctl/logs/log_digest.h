/* The log reader: reduces a job's logs to a digest whose size has a bound.
 *
 * A log can be gigabytes long and can hold secrets, so gdrd never sees it. The reader goes through
 * it once. log_lines.h cuts it into clean lines, line_parser.h reduces each to its terms, and the
 * best pattern that a line matches says which known error it shows. The digest keeps the first line
 * of each error with its fields, the patterns that causes want to know about, the libraries'
 * versions, and the values of the variables that gdrd judges. symptoms.h then decides which of the
 * errors matter. */
#pragma once

#include "client/gdrctl/logs/line_parser.h"
#include "common/error.h"
#include "proto/types/library_variables.h"
#include "proto/varlink/fields.h"

#define LOG_NAMES_MAX 16
#define LOG_OWN_HOSTS_MAX 2
#define LOG_NAME_BYTES_MAX 64
#define LOG_QUOTE_BYTES_MAX 300
#define LOG_CODES_MAX 3

static const char *const log_variable_names[] = {LIBRARY_VARIABLES};

/* Distinct names, in the order in which the log first has them. */
typedef struct {
    char items[LOG_NAMES_MAX][LOG_NAME_BYTES_MAX + 1];
    size_t count;
} LogNames;

/* What the log shows of one known error. A later success can cancel it any number of times, so it
 * holds its strings itself. */
typedef struct {
    const KnownError *error;
    uint64_t count;   /* of lines; 0 if it was cancelled */
    LineLevel level;  /* the highest of its lines, where a line without one counts as an error */
    uint64_t last_at; /* the serial of its last line */
    LogNames devices; /* the node's NICs that its lines name */
    LogNames hosts;   /* those that its lines name */
    LogNames collecting_hosts; /* those that the collector's records of its lines name */

    /* The rest describes its first line. */
    uint64_t first_at;
    const char *file; /* NULL for standard input */
    uint64_t line;
    uint64_t time_s;       /* see line_find_time(); or 0 */
    uint64_t collected_us; /* see record_time_parse(); or 0 */
    bool is_programs_own;  /* It is an exception that names no library, operation or code. */
    char text[LOG_QUOTE_BYTES_MAX + 1];
    const Term *library; /* This and the next may be NULL. */
    const Term *operation;
    const Term *codes[LOG_CODES_MAX];
    size_t code_count;
    bool has_rank;
    uint64_t rank;
    char peer[LOG_NAME_BYTES_MAX + 1];
} Sighting;

/* What the log shows of one library. */
typedef struct {
    const char *version; /* the first that the log gives, or NULL */
    bool versions_differ;
} LoggedLibrary;

/* The caller sets the first four members and calls log_digest_init(). */
typedef struct {
    Arena *arena;
    const Knowledge *knowledge;
    json_object *nics; /* the node's, as GetTopology lists them */
    /* This host's names decide whether an error is from here. The lists of hosts therefore keep
     * room for them, however many other hosts the log names. */
    const char *own_hosts[LOG_OWN_HOSTS_MAX];

    LineParser *parser;
    const char *file; /* the one that is being read */
    uint64_t line_count;
    bool file_is_binary;
    bool file_shows_failure;  /* one that is known */
    uint64_t record_at;       /* the serial of the last line of the collector's previous record */
    uint64_t error_at;        /* the serial of the last line that showed an error */
    Sighting **sightings;     /* by the error's index; NULL if no line shows it */
    const Term **noted;       /* by the pattern's index: the term that a line matched by, or NULL */
    LoggedLibrary *libraries; /* by the term's index */
    LogNames hosts;
    RankPlaces *places;
    const char *ranks_evidence;                              /* for a term of the kind TERM_RANKS */
    const char *variables[ARRAY_LENGTH(log_variable_names)]; /* the first value, or NULL */
} LogDigest;

void log_digest_init(LogDigest *digest);
/* Reads `fd` to its end, and adds it to the digest. `file` is NULL for standard input. */
int log_digest_read(LogDigest *digest, int fd, const char *file, Error *error);
/* Call this after the last file. `gpus` are the node's, as GetTopology lists them. */
void log_digest_finish(LogDigest *digest, json_object *gpus);

/* Returns the term by which a line matched one of the patterns, or NULL if none did. */
const Term *log_digest_find(const LogDigest *digest, const Patterns *patterns);
/* Whether the log meets `only_if` and `unless`. */
bool log_digest_allows(const LogDigest *digest, const Conditions *conditions);
/* If ranks have different versions, the job's version is unknown and this returns NULL. */
const char *log_digest_version(const LogDigest *digest, const Term *library);
/* Whether any line is from the library. */
bool log_digest_has(const LogDigest *digest, const Term *library);

StringSet log_names_to_set(Arena *arena, const LogNames *names);

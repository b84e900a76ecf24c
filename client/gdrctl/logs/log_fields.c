#include "client/gdrctl/logs/log_fields.h"

#include <ctype.h>
#include <strings.h>
#include <time.h>

#define DIGITS "0123456789"
#define HOST_BYTES_MAX 64
/* Open MPI pads the process id with zeros, which tells it from a port or a line number. */
#define OPEN_MPI_PID_DIGITS 5
/* The longest prefixes, such as Ray's around UCX's, end within this many words. */
#define PREFIX_WORDS_MAX 40
#define RANK_DIGITS_MAX 6
#define DOCKER_ID_DIGITS 12
/* Kubernetes ends a generated name with five of these. */
#define POD_SUFFIX_CHARACTERS "bcdfghjklmnpqrstvwxz2456789"
#define POD_SUFFIX_LENGTH 5
#define MICROSECOND_TIME_DIGITS 16
#define MICROSECONDS_PER_SECOND 1000000

const char *line_level_name(LineLevel level) {
    static const char *const names[LINE_LEVEL_COUNT] = {NULL, "info", "warning", "error"};
    return names[level];
}

static bool word_ends_with(const Word *word, const char *ending) {
    size_t length = strlen(ending);
    return word->length > length && memcmp(word->text + word->length - length, ending, length) == 0;
}

static bool is_exception(const Word *word) {
    return word->text[word->length] == ':' &&
           (word_ends_with(word, "Error") || word_ends_with(word, "Exception"));
}

/* glog and PyTorch write the level's initial before the date, as in "E0904" or "[W1225". */
static LineLevel level_of_initial(const Word *word, char before, char after) {
    bool has_date = (word->length == 5 || word->length == 9) &&
                    strspn(word->text + 1, DIGITS) == word->length - 1;
    if (after != ' ' || !(has_date || (word->length == 1 && before == '[')))
        return LINE_LEVEL_NONE;
    char initial = word->text[0];
    if (initial == 'E' || initial == 'F')
        return LINE_LEVEL_ERROR;
    if (initial == 'W')
        return LINE_LEVEL_WARNING;
    return initial == 'I' ? LINE_LEVEL_INFO : LINE_LEVEL_NONE;
}

static LineLevel level_of_name(const Word *word) {
    static const struct {
        const char *name;
        LineLevel level;
    } names[] = {
        {"info", LINE_LEVEL_INFO},       {"debug", LINE_LEVEL_INFO},
        {"trace", LINE_LEVEL_INFO},      {"diag", LINE_LEVEL_INFO},
        {"warn", LINE_LEVEL_WARNING},    {"error", LINE_LEVEL_ERROR},
        {"warning", LINE_LEVEL_WARNING}, {"fatal", LINE_LEVEL_ERROR},
        {"critical", LINE_LEVEL_ERROR},
    };
    int initial = tolower((unsigned char)word->text[0]);
    FOR_EACH_ELEMENT (entry, names)
        if (entry->name[0] == initial && strncasecmp(entry->name, word->text, word->length) == 0 &&
            !entry->name[word->length])
            return entry->level;
    return LINE_LEVEL_NONE;
}

/* A level's name also occurs in messages, as in "NCCL_DEBUG=INFO" or "port error". So it counts
 * only in capitals, in brackets, as "level=info", or before a colon at the start of the line. */
static LineLevel level_of_word(const char *line, const Word *word) {
    char before = (char)(word->text > line ? word->text[-1] : '\0');
    char after = word->text[word->length];
    /* This runs on every word of the log, and most are numbers or plain lower case. */
    if (word->text[0] <= '9' || (word->text[0] >= 'a' && before == ' ' && after != ':'))
        return LINE_LEVEL_NONE;
    if (word->length == 1 || word->text[1] <= '9')
        return level_of_initial(word, before, after);
    if (is_exception(word))
        return LINE_LEVEL_ERROR;
    if (before == '=')
        return word->text - line >= 6 && string_after(word->text - 6, "level=")
                   ? level_of_name(word)
                   : LINE_LEVEL_NONE;
    bool stands_out = word->text[1] <= 'Z' || (before == '<' && after == '>') ||
                      (before == '[' && after == ']') || (before == '\0' && after == ':');
    bool is_in_name = before == '_' || after == '_' || after == '=';
    return stands_out && !is_in_name ? level_of_name(word) : LINE_LEVEL_NONE;
}

LineLevel line_find_level(const char *line, const Words *words) {
    LineLevel level = LINE_LEVEL_NONE;
    FOR_EACH (word, words->items, u64_min(words->count, PREFIX_WORDS_MAX))
        level = (LineLevel)u64_max(level, level_of_word(line, word));
    return level;
}

static bool is_host_character(char character) {
    return isalnum((unsigned char)character) || character == '-' || character == '.' ||
           character == '_';
}

/* A source position ("init.cc:12:3") or a timestamp has the same shape as a host and its pid. */
static bool could_be_host(const char *name, size_t length) {
    static const char *const source_suffixes[] = {".c", ".cc",  ".cpp", ".cu", ".go",
                                                  ".h", ".hpp", ".py",  ".rs"};
    FOR_EACH_ELEMENT (suffix, source_suffixes)
        if (length > strlen(*suffix) && string_after(name + length - strlen(*suffix), *suffix))
            return false;
    bool is_date = strspn(name, DIGITS) == 4 && name[4] == '-';
    bool is_numeric = strspn(name, DIGITS ".-") >= length;
    return length <= HOST_BYTES_MAX && !is_date && !is_numeric;
}

/* `text` is what follows the colon after the name, and `is_in_brackets` says that a '[' precedes
 * the name. */
static bool starts_with_pid(const char *text, bool is_in_brackets) {
    size_t pid_digits = strspn(text, DIGITS);
    if (pid_digits == 0)
        return false;
    const char *rest = text + pid_digits;
    if (is_in_brackets) {
        bool is_ucx = rest[strspn(rest, " ")] == ':';
        bool is_open_mpi = rest[0] == ']' && pid_digits >= OPEN_MPI_PID_DIGITS;
        return is_ucx || is_open_mpi;
    }
    size_t thread_digits = rest[0] == ':' ? strspn(rest + 1, DIGITS) : 0;
    return thread_digits > 0 && string_after(rest + 1 + thread_digits, " [");
}

Span line_find_host(const char *line) {
    for (const char *colon = line; (colon = strchr(colon, ':')); colon++) {
        const char *name = colon;
        while (name > line && is_host_character(name[-1]))
            name--;
        size_t length = (size_t)(colon - name);
        if (length > 0 && starts_with_pid(colon + 1, name > line && name[-1] == '[') &&
            could_be_host(name, length))
            return (Span){name, length};
    }
    return (Span){0};
}

/* Reads a rank from `text`, which may be NULL, if `ending` follows it. */
static bool read_rank(const char *text, const char *ending, uint64_t *ret) {
    size_t digits = text ? strspn(text, DIGITS) : 0;
    if (digits == 0 || digits > RANK_DIGITS_MAX || !string_after(text + digits, ending))
        return false;
    *ret = strtoul(text, NULL, 10);
    return true;
}

bool line_find_rank(const char *line, uint64_t *ret) {
    static const char *const forms[][2] = {
        {"[rank", "]"}, {"[rank ", "]"}, {" rank ", "]"}, {"[rank: ", "]"}, {"[1,", "]<"}};
    FOR_EACH_ELEMENT (form, forms)
        for (const char *at = line; (at = strcasestr(at, (*form)[0])); at++)
            if (read_rank(at + strlen((*form)[0]), (*form)[1], ret))
                return true;
    return read_rank(line + strspn(line, " "), ": ", ret);
}

/* Reads the two digits that end `from_end` bytes before the end of the word. */
static uint64_t digit_pair(const Word *word, size_t from_end) {
    if (word->length < from_end + 2)
        return 0;
    const char *at = word->text + word->length - from_end - 2;
    return strspn(at, DIGITS) >= 2 ? (uint64_t)((at[0] - '0') * 10 + at[1] - '0') : 0;
}

uint64_t line_find_time(const Words *words) {
    for (size_t i = 1; i + 2 < u64_min(words->count, PREFIX_WORDS_MAX); i++) {
        const Word *hour = &words->items[i];
        const char *rest = hour->text + hour->length;
        if (rest[0] != ':' || strspn(rest + 1, DIGITS) != 2 || rest[3] != ':' ||
            strspn(rest + 4, DIGITS) != 2)
            continue;
        /* In "2026-12-25T11:02:07" the day and the hour are one word. */
        uint64_t day =
            hour->length == strlen("25T11") ? digit_pair(hour, 3) : digit_pair(hour - 1, 0);
        return ((day * 24 + digit_pair(hour, 0)) * 60 + digit_pair(hour + 1, 0)) * 60 +
               strtoul(rest + 4, NULL, 10);
    }
    return 0;
}

uint64_t record_time_parse(const char *text) {
    size_t digits = strspn(text, DIGITS);
    if (digits >= MICROSECOND_TIME_DIGITS) {
        uint64_t time_us = strtoull(text, NULL, 10);
        for (; digits > MICROSECOND_TIME_DIGITS; digits--)
            time_us /= 10;
        return time_us;
    }
    struct tm date = {0};
    struct tm zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
    if (!rest)
        return 0;
    uint64_t fraction_us = 0;
    rest += *rest == '.';
    for (uint64_t unit = MICROSECONDS_PER_SECOND / 10; isdigit((unsigned char)*rest); unit /= 10)
        fraction_us += unit * (uint64_t)(*rest++ - '0');
    time_t seconds = timegm(&date);
    if (strptime(rest, "%z", &zone))
        seconds -= zone.tm_gmtoff;
    return seconds > 0 ? (uint64_t)seconds * MICROSECONDS_PER_SECOND + fraction_us : 0;
}

uint64_t record_time_in_month(uint64_t time_us) {
    time_t seconds = (time_t)(time_us / MICROSECONDS_PER_SECOND);
    struct tm date;
    if (time_us == 0 || !gmtime_r(&seconds, &date))
        return 0;
    return (((uint64_t)date.tm_mday * 24 + (uint64_t)date.tm_hour) * 60 + (uint64_t)date.tm_min) *
               60 +
           (uint64_t)date.tm_sec;
}

bool line_has_local_exception(const char *line, const Words *words) {
    static const char *const signs_of_a_peer[] = {"timeout", "timed out", "connect", "socket",
                                                  "peer"};
    bool has_exception = false;
    FOR_EACH (word, words->items, u64_min(words->count, PREFIX_WORDS_MAX))
        has_exception |= is_exception(word);
    FOR_EACH_ELEMENT (sign, signs_of_a_peer)
        has_exception = has_exception && !strcasestr(line, *sign);
    return has_exception;
}

Span line_find_peer(const char *line) {
    static const char *const marks[] = {
        "peer ",     "peer_nic: ",  "peer=", "connect to ",    "remote gid ", "dest_addr=",
        "connect()", "remotegids ", "dgid=", "connection to ", "to server ",  "from "};
    FOR_EACH_ELEMENT (mark, marks) {
        const char *at = strcasestr(line, *mark);
        if (!at)
            continue;
        at += strlen(*mark);
        at += *at == '[';
        size_t length = 0;
        while (is_host_character(at[length]) || at[length] == ':')
            length++;
        /* A word of the message has no port after it, and does not start like an address. */
        bool is_address = strchr(DIGITS ":f", *at) && strcspn(at, ".:") + 1 < length;
        if (length > 0 && length <= HOST_BYTES_MAX && (is_address || at[length] == '<'))
            return (Span){at, length};
    }
    return (Span){0};
}

bool host_is(Span host, const char *name) {
    size_t length = u64_min(host.length, strcspn(host.text, "."));
    return name && strcspn(name, ".") == length && strncasecmp(name, host.text, length) == 0;
}

/* Sites number their machines as "worker-3" or "gpu-node-3". A pod's name has its job's in it. */
static bool has_only_words_for_machines(const char *name, const char *end) {
    static const char *const words[] = {"cluster-", "compute-", "dgx-",   "gpu-",
                                        "hgx-",     "host-",    "k8s-",   "machine-",
                                        "node-",    "server-",  "slurm-", "worker-"};
    while (name && name < end) {
        const char *rest = NULL;
        FOR_EACH_ELEMENT (word, words)
            rest = string_or(rest, string_after(name, *word));
        name = rest;
    }
    return name != NULL;
}

bool host_is_docker_id(const char *name) {
    return strlen(name) == DOCKER_ID_DIGITS && strspn(name, DIGITS "abcdef") == DOCKER_ID_DIGITS;
}

bool host_is_named_like(const char *name, const char *node_name) {
    return strncasecmp(name, node_name, strcspn(name, DIGITS "-.")) == 0;
}

bool host_is_container(const char *name, const char *node_name) {
    if (host_is_docker_id(name))
        return true;
    const char *dash = strrchr(name, '-');
    if (!dash || dash == name || (node_name && host_is_named_like(name, node_name)))
        return false;
    const char *suffix = dash + 1;
    size_t length = strlen(suffix);
    bool is_generated = length == POD_SUFFIX_LENGTH && strspn(suffix, DIGITS) < length &&
                        strspn(suffix, POD_SUFFIX_CHARACTERS) == length;
    /* A StatefulSet or a training job numbers its pods, and does not pad the numbers. */
    bool is_numbered = length > 0 && strspn(suffix, DIGITS) == length &&
                       (length == 1 || suffix[0] != '0') && isalpha((unsigned char)dash[-1]) &&
                       !has_only_words_for_machines(name, suffix);
    return is_generated || is_numbered || string_after(name, "pod-") || strstr(name, "-pod");
}

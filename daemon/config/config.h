/* Parses the text of gdrd's configuration, and does no I/O. systemd/gdrd.conf describes every key.
 *
 * A file is lines of KEY = VALUE, with no sections. The main file and its drop-ins are applied to
 * one Config in turn. The last value of a key wins, except that lists add up, and an empty value
 * brings back the default.
 *
 * The parser is lenient about how a setting is typed, because people paste them from editors and
 * web pages. It accepts any letter case, quotes, byte order marks, no-break spaces and any line
 * ending. It is strict about what a setting means. An unknown key or a bad value fails the whole
 * file, with the line's number, so that a misspelt limit cannot silently stay at its default.
 *
 * A Config also keeps the lines that it was made from, without their comments, so that it can be
 * stored and parsed again. gdrd keeps all of them for a restart, in case the files are broken by
 * then. Those that concern the node go into each snapshot.
 *
 * To add a key, give it a member here, a row in apply_setting() and a paragraph in gdrd.conf. */
#pragma once

#include "common/error.h"
#include "common/program/arena.h"
#include "common/text.h"
#include "daemon/config/limits.h"

#define CONFIG_FOLDER "/etc/gdrd"
#define CONFIG_FILE CONFIG_FOLDER "/gdrd.conf"
#define CONFIG_DROP_IN_SUFFIX ".d"
#define CONFIG_DROP_IN_PATTERN "[!.]*.conf"
/* This bounds the settings of all files together, without their comments. */
#define CONFIG_BYTES_MAX (60 * KIB)

typedef struct {
    const char **items;
    size_t count;
} StringList;

/* What the node should have. Zero or an empty list expects nothing. */
typedef struct {
    uint64_t gpus;
    uint64_t nics;
    uint64_t rate_mbps;
    uint64_t mtu;
    /* These are shell patterns for versions, of which any one may match. */
    StringList firmware;
    StringList gpu_driver;
    StringList nic_driver;
} Expectations;

/* The settings that change the answers about a node, and so travel in its snapshots. */
typedef struct {
    StringList *assignments; /* one for each AssignNics line: a GPU, then its NICs */
    size_t assignment_count;
    StringList excluded_nics;
    StringList pinned_nics; /* FabricNics; empty if gdrd chooses the compute fabric */
    Expectations expected;
    StringList accepted; /* findings, each as CODE or CODE:SUBJECT */
    const char *topology_file;
} NodeConfig;

typedef struct {
    Arena arena;
    Limits limits;
    bool allows_copies;
    bool allows_persistence;
    const char *relay_route; /* a RouteChoice of formats/relay.varlink */
    /* A path is NULL if it is not set. */
    const char *driver_root;
    const char *metrics_file;
    const char *labels_file;
    NodeConfig node;

    const char *text;      /* every line that was applied */
    const char *node_text; /* the lines that set `node` */
} Config;

#define AUTO_CONFIG AUTO(config_release) Config

/* Sets every default. */
void config_init(Config *config);
void config_release(Config *config);
/* Applies one file on top of what is there. `path` is only for messages. After a failure `config`
 * is half changed, and can only be released. */
int config_parse(Config *config, const char *path, const char *bytes, size_t size, Error *error);

/* `patterns` is one of the lists of Expectations. */
bool version_is_listed(const StringList *patterns, const char *version);

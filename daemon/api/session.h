/* What the broker's methods keep for one connection, and how they find the caller's space and
 * exports. This also serves Stage and Attach, which only change the session. */
#pragma once

#include "daemon/api/api.h"

/* A connection's watch of a prefix, which watch.c explains. */
typedef struct {
    Space space;
    PrefixWatcher watcher;
    Charge charge;
    bool has_news;      /* An export has come or gone since the last answer. */
    Call *waiting_call; /* or NULL */
} Watch;

/* Starts zeroed. */
typedef struct {
    ChunkList staged; /* Chunks that were sent ahead of a Publish or an Attach. */
    Memory attached;  /* The client's own side of its copies. */
    /* The connection can go on using its last key even when its workload may try no new ones. */
    uint64_t last_key_digest;
    Watch *watch;               /* or NULL */
    IpcExporter *ipc_exporter;  /* Set once the connection has called OfferIpc. */
    uint64_t last_fetched_from; /* The serial of an IPC exporter, for the audit log. */
} Session;

void session_release(void *session);
size_t session_count_fds(const void *session);
/* Chunks that were staged for a call that failed must not end up in a later export. */
void session_discard_staged(Session *session);
void session_end_watch(Session *session);

/* Takes the staged chunks, followed by those of the parameter `chunks`. */
int call_take_chunks(Call *call, ChunkList *ret, Error *error);

/* Finds the space of the parameter `key`, or else that of the caller's workload. */
int call_get_space(const Call *call, Space *space, Error *error);
/* Does the same, after checking the parameter `name`. */
int call_get_space_and_name(const Call *call, Space *space, const char **ret_name, Error *error);
/* Fails if `export`, which the name led to, is NULL or is not the parameter `generation`. */
int call_check_export(const Call *call, const Space *space, const char *name, const Export *export,
                      Error *error);
/* Finds the export that the parameters `key`, `name` and `generation` stand for. */
int call_find_export(const Call *call, Export **ret, Error *error);
/* Writes an audit line for what the caller has done with `export`. */
void call_audit(Call *call, const char *event, const Export *export);

/* These two read the same whether or not the name exists in another space. */
int refuse_missing_export(const Space *space, const char *name, Error *error);
const char *missing_export_remedy(const Space *space);

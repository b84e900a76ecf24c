/* The caller's view: the part of the node that one process can really open and use.
 *
 * gdrd sees the whole host, but a job in a container may see two of its eight GPUs, lack a device
 * node, or have another network namespace and so other GIDs. Only that process can find this out,
 * so it gathers its view and sends it with calls such as Check. The view is the process's own claim
 * and is not verified. That is safe because it affects only the answer to that call, and because
 * the number of devices, ports and GIDs that are read from it is bounded.
 *
 * A view is applied by making a second NodeFacts, `seen`, which has only the GPUs and NICs that the
 * process can use, with their ports as it sees them. The PCI tree and the other facts are shared
 * with the node. The rules that judge a node can then judge a container without knowing the
 * difference.
 *
 * When a saved snapshot is replayed, the caller's own machine is beside the point. The view then
 * comes from the snapshot's view.json, or failing that from its device nodes and proc/self. */
#pragma once

#include "daemon/node/facts/node.h"
#include "proto/types/software.h"
#include "proto/varlink/fields.h"

/* The versions of the libraries that a process has loaded or a log names. NULL is unknown. */
typedef struct {
    const char *of[SOFTWARE_COUNT];
} Versions;

/* An RDMA device that the process sees in sysfs, whether or not it can open it. */
typedef struct {
    const char *name;
    const char *driver;
    const char *node;        /* its device node, as in "uverbs3" */
    const char *open_result; /* from opening that: "ok", an errno name, or NULL if not tried */
    Truth has_provider;      /* whether libibverbs lists it */
} ListedNic;

typedef struct {
    NodeFacts seen;
    const char *hostname;
    bool gpus_are_known; /* If they are not, `seen` has all of the node's GPUs. */
    /* The GPUs of `seen` in CUDA's order. An element is NULL for a GPU that gdrd does not know. */
    const Gpu **ordinals;
    size_t ordinal_count;
    LibraryFacts cuda;
    LibraryFacts verbs;
    ListedNic *listed;
    size_t listed_count;
    OptionalNumber memlock; /* in bytes; UINT64_MAX if nothing limits it */
    OptionalNumber shm_size;
    Truth has_rdma_cm;
    Truth has_imex_channel;
    Truth has_own_pids;
    Truth has_preload;
    Versions versions;
    const json_object *environment; /* a map of variables, or NULL */
    json_object *saved;             /* the snapshot's view.json, if the view was read from that */
    const char *saved_problem;      /* why view.json is not used, or NULL */
} View;

/* `json` is a View of io.gdrd.node, or NULL to take the view from the snapshot. `environment` may
 * be NULL. The view points into all four inputs, which must outlive it. */
void view_read(View *view, const NodeFacts *node, const Snapshot *snapshot, const json_object *json,
               const json_object *environment);
void view_release(View *view);
/* Reads a map from libraries to versions, and skips versions that are not just digits and dots. The
 * result points into `json`. */
void versions_read(Versions *versions, const json_object *json);
/* Returns the configuration file from which a variable of `environment` comes, or else NULL. */
const char *environment_file_of(const json_object *environment, const char *name);

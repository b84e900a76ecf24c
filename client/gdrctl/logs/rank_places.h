/* Tells from NCCL's INFO lines whether ranks that talk over sockets were on one node.
 *
 * NCCL takes each container for a node of its own, so its count of nodes is no help. Its lines do
 * give each rank's host name, address and GPU, and any of these can give the ranks away:
 *
 * - One host name has printed every rank's lines.
 * - All addresses are of a kind that does not leave a node: loopback, or a container runtime's
 *   bridge.
 * - The hosts are containers in one subnet, and no two have a GPU at the same PCI address. The
 *   nodes of a cluster are built alike, so ranks on several nodes do repeat those addresses.
 *
 * The log of a single pod has none of these signs, and leaves the question open. */
#pragma once

#include "client/gdrctl/logs/log_lines.h"
#include "proto/varlink/fields.h"

/* A job with more hosts, ranks or GPUs than this is not on one node. */
#define PLACES_MAX 64
#define PLACE_NAME_BYTES_MAX 64

typedef struct {
    char name[PLACE_NAME_BYTES_MAX + 1];
    uint32_t address; /* IPv4, in host order; or 0 */
} RankHost;

typedef struct {
    uint64_t bus_id; /* NCCL's number for the PCI address */
    const RankHost *host;
} RankGpu;

/* It starts zeroed. */
typedef struct {
    RankHost hosts[PLACES_MAX];
    size_t host_count;
    RankGpu gpus[PLACES_MAX];
    size_t gpu_count;
    bool is_too_large;
    bool hosts_repeat_a_gpu;
    uint64_t rank_count; /* of the largest communicator */
    uint64_t ranks_seen; /* a bit for each of its ranks */

    LogLine socket_line; /* the first that shows a channel over sockets; empty if there is none */
    const char *socket_file;
} RankPlaces;

typedef enum {
    RANKS_ELSEWHERE, /* on several nodes, or nothing suggests otherwise */
    RANKS_MAYBE_ON_ONE_NODE,
    RANKS_ON_ONE_NODE,
    RANKS_VERDICT_COUNT,
} RanksVerdict;

void rank_places_read(RankPlaces *places, const LogLine *line, const char *file);
/* `node_name` and `gpus` describe this node, and may be NULL. Unless the verdict is
 * RANKS_ELSEWHERE, `*ret_evidence` says what it rests on. */
RanksVerdict rank_places_judge(const RankPlaces *places, const char *node_name, json_object *gpus,
                               const char **ret_evidence);

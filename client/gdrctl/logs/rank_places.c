#include "client/gdrctl/logs/rank_places.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "client/gdrctl/logs/log_fields.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/pci_address.h"

#define IPV4(a, b, c) ((uint32_t)(a) << 24 | (uint32_t)(b) << 16 | (uint32_t)(c) << 8)
/* Kubernetes gives the pods of each node a subnet of this size, unless told otherwise. */
#define NODE_SUBNET_BITS 24
#define USUAL_GPU_COUNT 8

static RankHost *find_or_add_host(RankPlaces *places, Span name) {
    size_t length = u64_min(name.length, PLACE_NAME_BYTES_MAX);
    FOR_EACH (host, places->hosts, places->host_count)
        if (strncmp(host->name, name.text, length) == 0 && host->name[length] == '\0')
            return host;
    places->is_too_large |= places->host_count == PLACES_MAX;
    if (places->is_too_large)
        return NULL;
    RankHost *host = &places->hosts[places->host_count++];
    memcpy(host->name, name.text, length);
    return host;
}

/* Reads the number after `key`. NCCL spells some keys in two ways, as with nranks and nRanks. */
static bool find_number(const char *message, const char *key, int base, uint64_t *ret) {
    const char *at = strcasestr(message, key);
    if (!at || !isxdigit((unsigned char)at[strlen(key)]))
        return false;
    *ret = strtoull(at + strlen(key), NULL, base);
    return true;
}

/* Reads the first address of a list such as "Using [0]eth0:10.0.0.2<0> [1]eth1:10.1.0.2<0>". */
static void read_address(RankHost *host, const char *message) {
    const char *list = strstr(message, " Using ");
    const char *colon = list ? strchr(list, ':') : NULL;
    char text[INET_ADDRSTRLEN] = "";
    struct in_addr address;
    if (colon)
        memcpy(text, colon + 1, u64_min(strspn(colon + 1, "0123456789."), sizeof text - 1));
    if (inet_pton(AF_INET, text, &address) == 1)
        host->address = ntohl(address.s_addr);
}

static void note_gpu(RankPlaces *places, const RankHost *host, uint64_t bus_id) {
    FOR_EACH (gpu, places->gpus, places->gpu_count)
        if (gpu->bus_id == bus_id) {
            places->hosts_repeat_a_gpu |= gpu->host != host;
            return;
        }
    places->is_too_large |= places->gpu_count == PLACES_MAX;
    if (!places->is_too_large)
        places->gpus[places->gpu_count++] = (RankGpu){bus_id, host};
}

static void read_communicator(RankPlaces *places, const RankHost *host, const char *message) {
    uint64_t rank;
    uint64_t count;
    uint64_t bus_id;
    if (!find_number(message, " rank ", 10, &rank) ||
        !find_number(message, " nranks ", 10, &count) || rank >= count)
        return;
    places->is_too_large |= count > PLACES_MAX;
    if (places->is_too_large)
        return;
    if (count > places->rank_count) {
        places->rank_count = count;
        places->ranks_seen = 0;
    }
    if (count == places->rank_count)
        places->ranks_seen |= UINT64_C(1) << rank;
    if (find_number(message, " busId ", 16, &bus_id))
        note_gpu(places, host, bus_id);
}

void rank_places_read(RankPlaces *places, const LogLine *line, const char *file) {
    const char *message = string_after(strstr(line->text, "NCCL INFO "), "NCCL INFO ");
    if (!message || places->is_too_large)
        return;
    Span name = line_find_host(line->text);
    RankHost *host = name.text ? find_or_add_host(places, name) : NULL;
    if (!host)
        return;
    if (string_after(message, "Bootstrap") || string_after(message, "NET/Socket"))
        read_address(host, message);
    else if (strstr(message, "comm 0x"))
        read_communicator(places, host, message);
    else if (places->socket_line.length == 0 && strstr(message, " via NET/Socket")) {
        places->socket_line = *line;
        places->socket_file = file;
    }
}

static bool is_in_subnet(uint32_t address, uint32_t subnet, unsigned bits) {
    return (address ^ subnet) >> (32 - bits) == 0;
}

/* Docker's and podman's default bridges are known by their subnets, in which the host itself has
 * the first address. Docker's further bridges have subnets that real networks use too. */
static bool has_local_address(const RankHost *host) {
    uint32_t address = host->address;
    if (is_in_subnet(address, IPV4(127, 0, 0), 8))
        return true;
    if ((address & 0xff) == 1)
        return false;
    if (is_in_subnet(address, IPV4(172, 17, 0), 24) || is_in_subnet(address, IPV4(10, 88, 0), 24))
        return true;
    return host_is_docker_id(host->name) && (is_in_subnet(address, IPV4(172, 16, 0), 12) ||
                                             is_in_subnet(address, IPV4(192, 168, 0), 16) ||
                                             is_in_subnet(address, IPV4(10, 88, 0), 15));
}

static bool all_have_local_addresses(const RankPlaces *places) {
    FOR_EACH (host, places->hosts, places->host_count)
        if (!has_local_address(host))
            return false;
    return true;
}

static bool node_has_gpu(json_object *gpus, uint64_t bus_id) {
    PciAddress address = {(uint32_t)(bus_id >> 20), (uint8_t)(bus_id >> 12), (uint8_t)(bus_id >> 4),
                          (uint8_t)(bus_id & 0xf)};
    FOR_EACH_JSON (gpu, gpus)
        if (field_is(gpu, FIELD_PCI, pci_address_format(address).text))
            return true;
    return false;
}

static bool node_has_all_gpus(const RankPlaces *places, json_object *gpus) {
    FOR_EACH (gpu, places->gpus, places->gpu_count)
        if (!node_has_gpu(gpus, gpu->bus_id))
            return false;
    return true;
}

static bool all_are_containers(const RankPlaces *places, const char *node_name) {
    FOR_EACH (host, places->hosts, places->host_count)
        if (!host_is_container(host->name, node_name))
            return false;
    return true;
}

static bool any_is_named_like(const RankPlaces *places, const char *node_name) {
    FOR_EACH (host, places->hosts, places->host_count)
        if (!node_name || host_is_named_like(host->name, node_name))
            return true;
    return false;
}

static bool subnets_differ(const RankPlaces *places) {
    uint32_t first = 0;
    FOR_EACH (host, places->hosts, places->host_count) {
        first = first ? first : host->address;
        if (host->address && !is_in_subnet(host->address, first, NODE_SUBNET_BITS))
            return true;
    }
    return false;
}

/* A user may give a container any name. One that is unlike the node's may be a container's if the
 * GPUs fit this node. */
static bool look_like_neighbours(const RankPlaces *places, const char *node_name,
                                 json_object *gpus) {
    if (places->host_count < 2 || places->gpu_count < places->host_count ||
        places->hosts_repeat_a_gpu || subnets_differ(places))
        return false;
    return all_are_containers(places, node_name) ||
           (node_has_all_gpus(places, gpus) && !any_is_named_like(places, node_name));
}

RanksVerdict rank_places_judge(const RankPlaces *places, const char *node_name, json_object *gpus,
                               const char **ret_evidence) {
    if (places->socket_line.length == 0 || places->is_too_large)
        return RANKS_ELSEWHERE;
    uint64_t seen_count = (uint64_t)__builtin_popcountll(places->ranks_seen);
    bool has_all_ranks = places->rank_count > 1 && seen_count == places->rank_count;
    if (places->host_count == 1 && has_all_ranks) {
        *ret_evidence = "all ranks have one host name";
        return RANKS_ON_ONE_NODE;
    }
    if (all_have_local_addresses(places)) {
        *ret_evidence = "the ranks' addresses are on loopback or on a bridge within one node";
        return RANKS_ON_ONE_NODE;
    }

    /* What follows is weaker, and cannot hold for more ranks than a node has GPUs. */
    if (places->rank_count > u64_max(array_length(gpus), USUAL_GPU_COUNT))
        return RANKS_ELSEWHERE;
    bool are_neighbours = look_like_neighbours(places, node_name, gpus);
    if (are_neighbours && has_all_ranks && !all_are_containers(places, node_name)) {
        *ret_evidence = "the ranks are in one subnet and their GPUs fit this node, but their host "
                        "names could also be those of nodes";
        return RANKS_MAYBE_ON_ONE_NODE;
    }
    if (are_neighbours && has_all_ranks) {
        *ret_evidence = "the ranks are in containers of one subnet, and no two have a GPU at the "
                        "same PCI address";
        return RANKS_ON_ONE_NODE;
    }
    *ret_evidence = "the log lacks some ranks' lines, which would tell where those ran";
    bool is_lone_container =
        places->host_count == 1 && places->gpu_count == 1 && all_are_containers(places, node_name);
    return are_neighbours || is_lone_container ? RANKS_MAYBE_ON_ONE_NODE : RANKS_ELSEWHERE;
}

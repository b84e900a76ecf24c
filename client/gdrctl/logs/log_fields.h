/* Reads the fields that a line has by its shape, whatever its message: the level, the host, the
 * rank, the time and the peer. The library, the operation and the codes come from the knowledge
 * instead. */
#pragma once

#include "client/gdrctl/logs/phrases.h"

typedef enum {
    LINE_LEVEL_NONE,
    LINE_LEVEL_INFO, /* or any level below */
    LINE_LEVEL_WARNING,
    LINE_LEVEL_ERROR, /* or any level above */
    LINE_LEVEL_COUNT,
} LineLevel;

/* A part of a line. `text` is NULL if the line has no such field. */
typedef struct {
    const char *text;
    size_t length;
} Span;

/* Returns NULL for LINE_LEVEL_NONE. */
const char *line_level_name(LineLevel level);
/* `line` is the text that `words` point into. If a launcher has put a level of its own before the
 * library's, the more severe one counts. */
LineLevel line_find_level(const char *line, const Words *words);
/* Finds the host's name in a line of NCCL, NVSHMEM or mscclpp ("HOST:PID:TID [0]"), of UCX
 * ("[HOST:PID :0]") or of Open MPI ("[HOST:01234]"). */
Span line_find_host(const char *line);
/* Finds the rank in the prefix of torchrun, PyTorch, mpirun or srun. */
bool line_find_rank(const char *line, uint64_t *ret);
/* Finds a time such as 11:02:07 in the prefix, after the day of the month. Returns the seconds
 * since the month began, or 0. The rest of the date is written in too many ways. */
uint64_t line_find_time(const Words *words);
/* Reads a collector's time, which is in the form of RFC 3339, or counts microseconds or
 * nanoseconds. Returns the microseconds since 1970, or 0. */
uint64_t record_time_parse(const char *text);
/* Converts such a time to what line_find_time() returns for a line that was printed in UTC. */
uint64_t record_time_in_month(uint64_t time_us);
/* Whether the line reports an exception, as in "KeyError: 'x'", other than one about waiting for or
 * reaching another process. */
bool line_has_local_exception(const char *line, const Words *words);
/* Finds the address or name of the other end of a connection. */
Span line_find_peer(const char *line);

/* Compares two hosts' names without their domains, which only some libraries print. */
bool host_is(Span host, const char *name);
/* Whether the name is the start of a container's id, which Docker and podman use by default. */
bool host_is_docker_id(const char *name);
/* Whether two names start alike, as those of a cluster's nodes do. */
bool host_is_named_like(const char *name, const char *node_name);
/* Whether the name looks like one that Docker or Kubernetes gave to a container, and so does not
 * tell on which node that ran. `node_name` is this node's, or NULL. */
bool host_is_container(const char *name, const char *node_name);

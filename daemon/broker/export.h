/* A named buffer. gdrd holds its descriptors and never maps the memory. */
#pragma once

#include "daemon/broker/owner.h"
#include "proto/gpu_uuid.h"

typedef struct {
    int fd;
    uint64_t size;
} Chunk;

/* Starts zeroed, and owns its descriptors. */
typedef struct {
    Chunk *items;
    size_t count;
    uint64_t total_size;
} ChunkList;

/* Takes `*fd` if it succeeds. */
int chunk_list_add(ChunkList *list, int *fd, uint64_t size, Error *error);
void chunk_list_release(ChunkList *list);

typedef struct Registry Registry;

typedef struct Export {
    char *space;
    char *name;
    bool is_on_gpu;
    GpuUuid gpu;
    ChunkList chunks;
    uint64_t offset;
    uint64_t size;

    uint64_t metadata_size;
    Text metadata; /* if it is small */
    int metadata_fd;

    bool is_persistent;
    Owner *owner;           /* or NULL */
    uint64_t idle_limit_ms; /* or 0 */

    struct {
        char *workload; /* NULL if unknown */
        uid_t uid;
        pid_t pid;
    } publisher;

    /* Set by the registry. */
    Registry *registry;
    TAILQ_ENTRY(Export) link;
    struct event *idle_timer;
    uint64_t generation;
    uint64_t published_at;
} Export;

int export_new(const char *space, const char *name, const Identity *publisher, Export **ret,
               Error *error);
void export_free(Export *export);

static inline void export_free_indirect(Export **export) {
    export_free(*export);
}

#include "daemon/broker/export.h"

#include <sys/resource.h>

#include "daemon/broker/closer.h"
#include "proto/wire_limits.h"

/* Exports leave a quarter of the descriptors free, or nobody could connect to withdraw one. A new
 * descriptor has the lowest free number, which therefore tells how full the table is. */
static bool is_in_reserve(int fd) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd >= limit.rlim_cur / 4 * 3;
}

int chunk_list_add(ChunkList *list, int *fd, uint64_t size, Error *error) {
    if (is_in_reserve(*fd))
        return error_set(error, ERROR_LIMIT_REACHED,
                         "Withdraw exports, or raise gdrd's limit on open files (LimitNOFILE=).",
                         "gdrd holds as many descriptors as it can spare for exports");
    if (list->count == CHUNKS_PER_EXPORT)
        return error_set(error, ERROR_LIMIT_REACHED, "Use larger chunks, or several exports.",
                         "an export can have at most %d chunks", CHUNKS_PER_EXPORT);
    if (size == 0 || size > EXPORT_BYTES_MAX - list->total_size)
        return error_set(error, ERROR_FALSE_CLAIM, "Give each allocation's exact size.",
                         "a chunk's size is 0, or larger than any memory");
    if (list->count % CHUNKS_PER_MESSAGE == 0) {
        Chunk *items = reallocarray(list->items, list->count + CHUNKS_PER_MESSAGE, sizeof(Chunk));
        if (!items)
            return error_set_no_memory(error);
        list->items = items;
    }
    list->items[list->count++] = (Chunk){fd_move(fd), size};
    list->total_size += size;
    return 0;
}

void chunk_list_release(ChunkList *list) {
    FOR_EACH (chunk, list->items, list->count)
        closer_dispose(chunk->fd);
    free(list->items);
    *list = (ChunkList){0};
}

int export_new(const char *space, const char *name, const Identity *publisher, Export **ret,
               Error *error) {
    AUTO(export_free_indirect) Export *export = malloc(sizeof(Export));
    if (!export)
        return error_set_no_memory(error);
    *export = (Export){.space = strdup(space),
                       .name = strdup(name),
                       .metadata_fd = -1,
                       .publisher = {.uid = publisher->uid, .pid = publisher->pid}};
    if (!publisher->problem)
        export->publisher.workload = strdup(text_string(&publisher->workload.name));
    if (!export->space || !export->name || (!publisher->problem && !export->publisher.workload))
        return error_set_no_memory(error);
    *ret = MOVE(export);
    return 0;
}

void export_free(Export *export) {
    if (!export)
        return;
    if (export->idle_timer)
        event_free(export->idle_timer);
    owner_unref(export->owner);
    chunk_list_release(&export->chunks);
    closer_dispose(export->metadata_fd);
    text_release(&export->metadata);
    free(export->publisher.workload);
    free(export->name);
    free(export->space);
    free(export);
}

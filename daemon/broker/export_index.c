#include "daemon/broker/export_index.h"

#include <search.h>

/* It exists only while it has an export. */
typedef struct {
    const char *name;
    Export **exports;
    size_t count;
    size_t capacity;
} IndexedSpace;

static int compare_spaces(const void *left, const void *right) {
    return strcmp(((const IndexedSpace *)left)->name, ((const IndexedSpace *)right)->name);
}

static IndexedSpace *find_space(const ExportIndex *index, const char *name) {
    IndexedSpace **node = tfind(&(IndexedSpace){.name = name}, &index->spaces, compare_spaces);
    return node ? *node : NULL;
}

static IndexedSpace *add_space(ExportIndex *index, const char *name) {
    size_t size = strlen(name) + 1;
    AUTO_FREE IndexedSpace *space = malloc(sizeof *space + size);
    if (!space)
        return NULL;
    *space = (IndexedSpace){.name = memcpy(space + 1, name, size)};
    return tsearch(space, &index->spaces, compare_spaces) ? MOVE(space) : NULL;
}

static void free_space_if_empty(ExportIndex *index, IndexedSpace *space) {
    if (space->count > 0)
        return;
    tdelete(space, &index->spaces, compare_spaces);
    free(space->exports);
    free(space);
}

/* Returns whether the name is there, and gives the position that it has or would have. */
static bool locate(const IndexedSpace *space, const char *name, size_t *ret_position) {
    size_t low = 0;
    for (size_t high = space->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(space->exports[middle]->name, name);
        if (order == 0) {
            *ret_position = middle;
            return true;
        }
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *ret_position = low;
    return false;
}

Export *export_index_find(const ExportIndex *index, const char *space, const char *name) {
    const IndexedSpace *found = find_space(index, space);
    size_t position;
    return found && locate(found, name, &position) ? found->exports[position] : NULL;
}

Export *const *export_index_list(const ExportIndex *index, const char *space, const char *prefix,
                                 size_t *ret_count) {
    const IndexedSpace *found = find_space(index, space);
    *ret_count = 0;
    if (!found)
        return NULL;
    size_t first;
    (void)locate(found, prefix, &first);
    size_t end = first;
    while (end < found->count && string_after(found->exports[end]->name, prefix))
        end++;
    *ret_count = end - first;
    return found->exports + first;
}

static int make_room(IndexedSpace *space) {
    if (space->count < space->capacity)
        return 0;
    size_t capacity = 2 * space->capacity + 1;
    Export **exports = reallocarray(space->exports, capacity, sizeof(Export *));
    if (!exports)
        return -ENOMEM;
    space->exports = exports;
    space->capacity = capacity;
    return 0;
}

int export_index_put(ExportIndex *index, Export *export) {
    IndexedSpace *space = find_space(index, export->space);
    if (!space)
        space = add_space(index, export->space);
    if (!space)
        return -ENOMEM;
    size_t position;
    if (!locate(space, export->name, &position)) {
        if (make_room(space) < 0) {
            free_space_if_empty(index, space);
            return -ENOMEM;
        }
        Export **place = space->exports + position;
        memmove(place + 1, place, (space->count++ - position) * sizeof(Export *));
    }
    space->exports[position] = export;
    return 0;
}

void export_index_remove(ExportIndex *index, const Export *export) {
    IndexedSpace *space = find_space(index, export->space);
    assert(space);
    size_t position;
    (void)locate(space, export->name, &position);
    Export **place = space->exports + position;
    assert(*place == export);
    memmove(place, place + 1, (--space->count - position) * sizeof(Export *));
    free_space_if_empty(index, space);
}

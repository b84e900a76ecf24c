/* Finds exports by space and name. Each space keeps its exports in the order of their names, so a
 * listing needs no sorting and touches no other space. The index owns no export. */
#pragma once

#include "daemon/broker/export.h"

/* Starts zeroed, and holds no memory while it is empty. */
typedef struct {
    void *spaces; /* A tsearch() tree. */
} ExportIndex;

/* Returns NULL if there is no such export. */
Export *export_index_find(const ExportIndex *index, const char *space, const char *name);
/* Lists the exports whose names begin with `prefix`. The result is valid until the index changes.
 */
Export *const *export_index_list(const ExportIndex *index, const char *space, const char *prefix,
                                 size_t *ret_count);
/* Adds the export, or puts it in the place of one with its name. Only adding can fail. */
int export_index_put(ExportIndex *index, Export *export);
void export_index_remove(ExportIndex *index, const Export *export);

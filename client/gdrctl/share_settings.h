/* The variables that put gdrd's preload, and NCCL's plugin if it is wanted, into a program.
 *
 * They depend only on where gdrctl is installed and on what the user has set, so choosing them
 * needs neither gdrd nor a GPU. No choice of the user's is overridden, whether it is in the
 * environment or in one of NCCL's files. One that works against the plugin gets a note instead. */
#pragma once

#include "common/error.h"
#include "common/program/arena.h"

typedef struct {
    const char *name;
    const char *value;
} Variable;

/* The caller sets `arena`, and leaves the rest zero. */
typedef struct {
    Arena *arena;
    Variable *variables;
    size_t variable_count;
    const char **notes; /* warnings for the user */
    size_t note_count;
} ShareSettings;

int share_settings_add_preload(ShareSettings *settings, Error *error);
int share_settings_add_nccl_plugin(ShareSettings *settings, Error *error);
/* Puts the variables into this process's environment. */
int share_settings_apply(const ShareSettings *settings, Error *error);

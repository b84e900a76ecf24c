/* The trial of `gdrctl verify --share` that tells which route the relay will take between two GPUs.
 * common/driver/copy_trial.h explains it. */
#pragma once

#include "client/gdrctl/child_task.h"

typedef struct {
    const char *gpus[2];        /* the UUIDs of the source's GPU and of the target's */
    const json_object *service; /* gdrd's Service of io.gdrd.node */
} RelayTrial;

/* Takes a RelayTrial, and writes a TrialOutcome of gdrctl.varlink. */
ChildTask relay_trial;

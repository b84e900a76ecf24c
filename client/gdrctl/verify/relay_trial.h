/* The trial of `gdrctl verify --share` that tells which route the relay will take between two GPUs.
 * common/driver/copy_trial.h explains it. */
#pragma once

#include "client/gdrctl/child_task.h"

/* Takes the UUIDs of the source's GPU and of the target's, in an array, and writes a TrialOutcome
 * of gdrctl.varlink. */
ChildTask relay_trial;

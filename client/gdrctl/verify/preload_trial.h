/* The trials of `gdrctl verify --share` that prove the preload on this driver.
 *
 * The preload relies on layouts that NVIDIA does not document, so only a trial tells whether it
 * works with a new driver. In each, an exporter and an importer use one mechanism
 * (ipc_mechanisms.h) as two containers would: each is PID 1 of its own namespace, and has its own
 * /dev/shm.
 *
 * A preload takes effect only when a program starts, so each side executes gdrctl again. It does so
 * under the name of PyTorch's allocator, because the preload carries only that library's segments.
 * That name also tells the new gdrctl to be a side of a trial. */
#pragma once

#include "client/gdrctl/verify/ipc_mechanisms.h"
#include "proto/varlink/fields.h"

typedef struct {
    const char *socket; /* gdrd's, or NULL for the usual one */
    const char *key;
    const char *gpu; /* a UUID */
    unsigned timeout_s;
} PreloadTrial;

/* Returns a TrialOutcome of gdrctl.varlink. */
json_object *preload_trial_run(const PreloadTrial *trial, const IpcMechanism *mechanism);
/* main() calls this first. It does not return if this process is a side of a trial. */
void preload_trial_serve_if_asked(int argc, char **argv);

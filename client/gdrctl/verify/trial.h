/* `gdrctl verify` proves by moving data what the other commands can only infer.
 *
 * Flags and sysfs can say that GPUDirect RDMA works while a transfer hangs, or even succeeds and
 * delivers the wrong bytes. So verify runs trials. A trial sends a known pattern of bytes along one
 * path, and compares what arrives. Each runs in a child process (child_task.h), so a trial that
 * hangs or crashes becomes a result like any other, and leaves nothing behind for the next.
 *
 * There are two kinds. For each, one file chooses the trials and reports on them, and another holds
 * what the child does:
 *
 * - rdma.c and rdma_trial.c register two buffers with a NIC by one method, and have the NIC write
 *   from one to the other. The NIC is connected to itself (loopback.h), so it needs no second node.
 *   Host memory is the control: if that fails too, the fault is not in the path to the GPU.
 * - share.c and share_trial.c publish a buffer in one process, and import it in another by one
 *   route. The two are kept from each other's GPUs in the ways that containers are. share.c also
 *   reports the trials of preload_trial.h and relay_trial.h.
 *
 * This file has what both kinds use. */
#pragma once

#include "client/gdrctl/child_task.h"
#include "common/error.h"

/* Two buffers of this size fit in the usual memlock limit, and in the smallest BAR1. */
#define TRIAL_BYTES (2 * MIB)

/* No byte of the pattern is 0 and each depends on its offset, so missing and shifted data show. */
void trial_fill_pattern(uint8_t bytes[static TRIAL_BYTES]);
/* Writes the TrialOutcome of gdrctl.varlink for a trial that did not succeed. */
void trial_write_problem(Writer *outcome, const char *result, const char *message,
                         const char *remedy);
/* The same for a trial of sharing, which is blocked by ERROR_NO_ROUTE and fails by any other. */
void trial_write_error(Writer *outcome, const Error *error);
/* These return such an outcome in place of a child's. The second is for a child that gave none. */
json_object *trial_make_problem(const char *result, const char *message, const char *remedy);
json_object *trial_make_crash(void);

/* Tells whether a value of --gpu names `gpu`: by its PCI address, its UUID, or the UUID of one of
 * its MIG instances. `gpu` is a Gpu of io.gdrd.node, or one of the `gpus` of a View. */
bool gpu_has_name(const json_object *gpu, const char *name);

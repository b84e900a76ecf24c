/* Fetches expandable segments from gdrd many at a time.
 *
 * A call to gdrd costs about as much as importing a segment, and a model has thousands. Their
 * aliases (segments.h) mostly follow each other, so each reply brings the next ones too. But a
 * descriptor that waits here keeps memory alive that its exporter may have freed, and would let a
 * stale handle through. So those that a tensor did not need are closed when it is complete.
 *
 * The exception is a run of tensors that are imported with no pause, as a model's are. There the
 * descriptors wait two milliseconds for the next tensor, and a short-lived thread closes them once
 * the run has ended. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Returns the segment's descriptor, or a negative errno. */
int read_ahead_take(pid_t pid, int alias, Error *error);
/* Call these two around each tensor. */
void read_ahead_begin_tensor(void);
void read_ahead_end_tensor(void);

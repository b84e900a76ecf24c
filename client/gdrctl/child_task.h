/* Runs a function in a child process, under a deadline.
 *
 * gdrctl is run on nodes that are broken, where a call into CUDA or libibverbs can crash, or hang
 * so that no signal ends it. Made in a child, such a call becomes an error that gdrctl can report.
 * Each child also starts CUDA afresh, and so can choose its own CUDA_VISIBLE_DEVICES.
 *
 * The child writes its result to a pipe as a JSON object and a NUL, and then sleeps until it is
 * killed. The parent reads up to the NUL, so the result does not depend on the child's exit. */
#pragma once

#include "proto/varlink/fields.h"
#include "proto/varlink/writer.h"

/* Runs in the child, and writes fields into an object that is already open. */
typedef void ChildTask(const void *context, Writer *result);

/* Returns the task's object. Fails with -ETIMEDOUT after the deadline, with -ECHILD if the child
 * died, or with another negative errno if it could not be run. */
int child_task_run(ChildTask *task, const void *context, unsigned timeout_s, json_object **ret);
/* Does the same, but leaves the child alive with all that it holds. The caller sets `*child` to 0
 * first, and passes it to child_task_end() afterwards, even after a failure. */
int child_task_start(ChildTask *task, const void *context, unsigned timeout_s, pid_t *child,
                     json_object **ret);
void child_task_end(const pid_t *child);

/* Like child_task_start(), but in the new namespaces of a mask of CLONE_NEW flags. `*child` is
 * negative if the kernel refuses them. libc does not know of this fork, so the task must soon
 * execute a program. It gives that program the descriptor from child_task_keep_pipe(), with which
 * the program calls child_task_resume() to answer in the task's place. */
int child_task_start_in(unsigned long namespaces, ChildTask *task, const void *context,
                        unsigned timeout_s, pid_t *child, json_object **ret);
int child_task_keep_pipe(void);
_Noreturn void child_task_resume(ChildTask *task, const void *context, int write_end);

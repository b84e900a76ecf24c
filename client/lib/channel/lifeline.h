/* Tells whether another process that shares a memfd is still alive, with no help from gdrd.
 *
 * A pid means nothing in another PID namespace, so a process shows that it lives by holding a lock
 * on one byte of the memfd. The kernel drops the lock however the process ends.
 *
 * A process's own lock would go when it closes any descriptor of the file. A lifeline therefore
 * opens the file anew, and locks that open file description. Such a lock lasts as long as any child
 * has the descriptor, so a child of fork() closes it at once. A mapping that no child inherits
 * could not hold the description instead: NVIDIA's driver keeps a dead process's mappings for as
 * long as a child has the driver's own descriptors. */
#pragma once

#include "common/error.h"

typedef struct Lifeline Lifeline;

/* Takes lifeline number `number` of `memfd`. It fails with ERROR_NAME_TAKEN if that lifeline is
 * held already, also by this process. */
int lifeline_take(int memfd, unsigned number, Lifeline **ret, Error *error);
/* It accepts NULL. In a child, it leaves the parent's lifeline as it is. */
void lifeline_free(Lifeline *lifeline);
/* Returns 1 if any process holds the lifeline, and 0 if none does. */
int lifeline_is_held(int memfd, unsigned number, Error *error);

/* Tells whether another process that shares a memfd is still alive, with no help from gdrd.
 *
 * A pid means nothing in another PID namespace, so a process shows that it lives by holding a lock
 * on one byte of the memfd. The kernel drops the lock however the process ends.
 *
 * Neither kind of lock does that as it stands. A process's own lock goes when it closes any
 * descriptor of the file. The lock of an open file description lasts as long as any child has the
 * descriptor, so a forked worker would keep its dead parent alive. A lifeline therefore opens the
 * file anew, locks it, maps it, and closes the descriptor. Only the mapping then holds the
 * description, and that is marked so that no child inherits it. */
#pragma once

#include "common/error.h"

/* Takes lifeline number `number` of `memfd`, and gives a handle for lifeline_drop(). It fails with
 * ERROR_NAME_TAKEN if that lifeline is held already, also by this process. */
int lifeline_take(int memfd, unsigned number, void **ret, Error *error);
/* It accepts NULL. A child must not drop a handle that it has inherited. */
void lifeline_drop(void *lifeline);
/* Returns 1 if any process holds the lifeline, and 0 if none does. */
int lifeline_is_held(int memfd, unsigned number, Error *error);

/* gdrd's end of the connection to a helper program: the probe, a worker or the relay. The event
 * loop reads the helper's messages, and a deadline guards against one that hangs in a driver. */
#pragma once

#include <event2/event.h>

#include "proto/varlink/stream.h"

typedef struct Helper Helper;

/* Called with each message, and with NULL once the helper has ended, broken the protocol or missed
 * its deadline; `problem` then completes the sentence "the helper ...". It may free the helper, and
 * must after a problem. */
typedef void HelperHandler(void *context, const json_object *message, const char *problem);

/* Sets where helpers that start from now on look for the drivers. `root` is borrowed, or NULL. */
void helpers_set_driver_root(const char *root);

int helper_spawn(struct event_base *loop, const char *const *arguments, HelperHandler *handler,
                 void *context, Helper **ret, Error *error);
/* Connects to a helper that systemd starts for each connection. */
int helper_connect(struct event_base *loop, const char *socket_path, HelperHandler *handler,
                   void *context, Helper **ret, Error *error);
/* This also kills the process, if gdrd started it. */
void helper_free(Helper *helper);

/* There is no output queue, so send one short message at a time, and await its answer. */
int helper_send(Helper *helper, const Writer *message, const FdList *fds);
void helper_set_deadline(Helper *helper, uint64_t from_now_ms);
void helper_clear_deadline(Helper *helper);
/* Collects the processes that have ended. Call it on SIGCHLD. */
void helpers_reap(void);

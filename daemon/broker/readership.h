/* A readership is the set of processes that hold one generation of one name. It does not depend on
 * the export, so it lasts when that has been replaced or withdrawn.
 *
 * A process gives up a hold by a write to its table (proto/types/reader_table.h), and tells gdrd
 * only if the readership is watched. A readership can therefore still list holds that have ended,
 * and whatever reports on it looks at the tables. */
#pragma once

#include <sys/queue.h>

#include "daemon/tenant/identity.h"
#include "proto/types/reader_table.h"

#define HOLDERS_NAMED 8

/* The digest is salted and covers the space, so that nobody can ask about another space's name. */
typedef struct {
    uint64_t name_digest;
    uint64_t generation;
} ReadershipKey;

typedef struct Readership Readership;

/* Starts zeroed, and holds no memory while it is empty. */
typedef struct {
    void *by_key; /* A tsearch() tree. */
    uint64_t census_count;
} Readerships;

/* A process, as its holds know it. */
typedef struct {
    Actor actor;
    pid_t own_pid;        /* What it says its pid is in its own namespace, or 0. */
    size_t nudges_due;    /* How many releases gdrd has asked to hear of, and has not yet. */
    uint64_t last_census; /* Keeps a process with several holds from being counted twice. */
} Holder;

/* gdrd's side of one slot in a table. Its maker sets the first two members and zeroes the rest. */
typedef struct Hold {
    Holder *holder;
    ReaderSlot *slot;
    uint64_t ticket;
    Readership *readership; /* NULL unless it holds something. */
    LIST_ENTRY(Hold) link;
} Hold;

/* Starts zeroed, except for `emptied`. */
typedef struct ReadershipWatcher {
    /* Called each time that the last hold has ended. It must not touch a hold or a watcher. */
    void (*emptied)(struct ReadershipWatcher *watcher);
    Readership *readership; /* NULL unless it is watching. */
    LIST_ENTRY(ReadershipWatcher) link;
} ReadershipWatcher;

typedef struct {
    size_t count;
    const Holder *named[HOLDERS_NAMED]; /* The first of them. */
} Census;

/* Makes the slot hold `key` under `ticket`, in place of what it held. It can fail with -ENOMEM. */
int hold_begin(Hold *hold, Readerships *readerships, ReadershipKey key, uint64_t ticket);
/* Whether the process still has the ticket in its slot. */
bool hold_is_current(const Hold *hold);
/* These two do nothing if the slot holds nothing. The second leaves the note in the table, for the
 * next gdrd, and tells no watcher. */
void hold_end(Hold *hold);
void hold_forget(Hold *hold);

/* Counts the processes that hold `key` now. */
Census readerships_take_census(Readerships *readerships, ReadershipKey key);
/* It may call the watcher at once, and can fail with -ENOMEM. */
int readerships_watch(Readerships *readerships, ReadershipKey key, ReadershipWatcher *watcher);
/* Whether `emptied` is still to be called for the holds so far. */
bool readership_watcher_sees_holds(const ReadershipWatcher *watcher);
/* Does nothing if `watcher` is not watching. */
void readership_watcher_cancel(ReadershipWatcher *watcher);

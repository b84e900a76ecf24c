/* Readers: the processes that import, and how gdrd learns that they have let go.
 *
 * A connection cannot stand for a reader, since buffers outlast their client and gdrd's restarts
 * end every connection. So before its first import a process gets two things, whose other ends gdrd
 * keeps in the restart store:
 *
 *   - A table in shared memory, with a slot for each buffer (proto/types/reader_table.h).
 *   - A socket, on which it nudges gdrd after a release that something waits for.
 *
 * gdrd must also notice when all of a process's buffers go at once, as it dies or calls exec. A pid
 * would not show an exec, and means nothing in another PID namespace. Instead gdrd hands out the
 * table as an open file of its own with a lock on it (F_OFD_SETLK). The process maps that file and
 * closes its descriptor. The mapping then keeps the lock for exactly as long as the address space
 * that the buffers are in, and a child of fork() does not inherit it.
 *
 * The end of a lock gives no event, but the socket hangs up at about the same moment, and gdrd then
 * tests the lock. It tests again, ever more rarely, if the lock is still there. That is so for an
 * instant while a process ends, and for good if a program has closed all its descriptors. NVIDIA's
 * driver also keeps a dead process's address space for as long as a child has the driver's
 * descriptors, so each test looks at the process too, if gdrd can see it.
 *
 * An import that comes without a slot leaves a gap in what gdrd knows (store/reader_ledger.h). */
#pragma once

#include "daemon/broker/readership.h"
#include "daemon/store/store.h"
#include "daemon/tenant/quotas.h"

typedef struct Reader Reader;

/* Starts zeroed, except for the first three members. */
typedef struct {
    struct event_base *loop;
    Quotas *quotas;
    Store *store;
    Readerships readerships;
    void *by_id; /* A tsearch() tree. */
    LIST_HEAD(, Reader) all;
} Readers;

/* What a new reader is sent. The caller closes the descriptors, also after a failure. */
typedef struct {
    uint64_t id; /* It is random, because whoever knows it can import in the reader's name. */
    int table;
    int socket;
} ReaderWelcome;

/* Leaves the restart store as it is, for the next gdrd. */
void readers_release(Readers *readers);

int readers_add(Readers *readers, const Actor *process, pid_t own_pid, ReaderWelcome *welcome,
                Error *error);
/* Brings back the reader in the restart store's entry `name`, whatever the limits are now. It
 * borrows `bundle`. An entry that cannot be read is set aside. */
void readers_restore(Readers *readers, const char *name, int bundle);
/* Call this once every entry is restored. It records a gap if any reader may have been lost. */
void readers_finish_restoring(Readers *readers);

/* Returns NULL if there is no such reader. */
Reader *readers_find(const Readers *readers, uint64_t id);
/* Whether the process has written `ticket` into its table, and has not erased it since. */
bool reader_has_ticket(const Reader *reader, uint64_t ticket);
/* Notes that the process holds `key` under `ticket`. Returns false if that is over its quota. */
bool reader_begin_hold(Reader *reader, uint64_t ticket, ReadershipKey key);

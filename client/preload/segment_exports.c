/* The exporter's side of PyTorch's expandable segments, which segments.h explains. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "client/core/file_identity.h"
#include "client/preload/callers.h"
#include "client/preload/guest.h"
#include "client/preload/offers.h"
#include "client/preload/segments.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static AliasTable table;
static FileIdentity table_identity;
static atomic_uint alias_count;

static void forget_aliases(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    /* An importer would take the child for the exporter of these aliases. */
    if (table.first_alias != 0)
        fd_close_if_same(&table.fd, table_identity);
    table.first_alias = 0;
    alias_count = 0;
}
CALL_IN_FORKED_CHILD(forget_aliases)

/* After INT_MAX, the aliases go on at ALIAS_MIN. */
static off_t offset_of_alias(const AliasTable *aliases, int alias) {
    return (off_t)((unsigned)(alias - aliases->first_alias) % ALIAS_MIN * sizeof(int));
}

int alias_table_look_up(const AliasTable *aliases, int alias) {
    int entry = 0;
    if (pread(aliases->fd, &entry, sizeof entry, offset_of_alias(aliases, alias)) != sizeof entry)
        return -ENOENT;
    return entry > 0 ? entry - 1 : -ESTALE;
}

FileName segment_name(pid_t pid, int alias) {
    FileName name;
    snprintf(name.text, sizeof name.text, "segment.%d.%x", pid, (unsigned)alias);
    return name;
}

static int look_up_own(int alias) {
    if (table.first_alias == 0 || !fd_has_identity(table.fd, table_identity))
        return -ENOENT;
    return alias_table_look_up(&table, alias);
}

static int write_entry(int alias, int fd) {
    int entry = fd + 1;
    if (!fd_has_identity(table.fd, table_identity))
        return -EBADF;
    if (pwrite(table.fd, &entry, sizeof entry, offset_of_alias(&table, alias)) != sizeof entry)
        return negative_errno();
    return 0;
}

static int create_table(void) {
    int first_alias = ALIAS_MIN + (int)(random_number() % ALIAS_MIN);
    char name[sizeof ALIAS_TABLE_PREFIX + 8];
    snprintf(name, sizeof name, ALIAS_TABLE_PREFIX "%x", (unsigned)first_alias);
    AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0 || file_identity_read(fd, &table_identity) < 0)
        return negative_errno();
    table = (AliasTable){.fd = fd_move(&fd), .first_alias = first_alias};
    return 0;
}

/* Takes `*fd` if it succeeds, and returns its alias. */
static int add_alias(int *fd) {
    HOLD(mutex);
    int r = table.first_alias != 0 ? 0 : create_table();
    if (r < 0)
        return r;
    int alias = ALIAS_MIN + (int)(((unsigned)table.first_alias + alias_count++) % ALIAS_MIN);
    r = write_entry(alias, *fd);
    if (r < 0)
        return r;
    r = offers_add(OFFER_SEGMENT, segment_name(getpid(), alias).text, fd);
    if (r < 0) {
        (void)write_entry(alias, -1);
        return r;
    }
    return alias;
}

/* A failure must not give out the real number. An importer with the same pid would take its own
 * descriptor of that number, which can be other memory. */
CudaResult segment_export(ExportAllocation *next, const void *caller, void *shareable,
                          CudaHandle handle, int type, unsigned long long flags) {
    CudaResult result = next(shareable, handle, type, flags);
    if (result != CUDA_OK || type != CUDA_HANDLE_POSIX_FD)
        return result;
    INTERLUDE;
    Caller identity = caller_identify(caller);
    if (identity == CALLER_UNKNOWN_ALLOCATOR)
        WARN_ONCE("this PyTorch shares expandable segments in a way that libgdrshare does not "
                  "know, so they pass unchanged, and work only within one container.");
    if (identity != CALLER_ALLOCATOR)
        return CUDA_OK;
    AUTO_CLOSE int fd = fd_move(shareable);
    int alias = add_alias(&fd);
    if (alias < 0) {
        WARN_ONCE("cannot share an expandable segment: %s", strerror(-alias));
        return CUDA_OPERATING_SYSTEM;
    }
    *(int *)shareable = alias;
    return CUDA_OK;
}

/* The entry goes before the descriptor, whose number the next file will get. */
bool segment_close(int alias) {
    if (alias_count == 0)
        return false;
    INTERLUDE;
    HOLD(mutex);
    if (look_up_own(alias) < 0)
        return false;
    (void)write_entry(alias, -1);
    offers_remove(segment_name(getpid(), alias).text);
    return true;
}

int segment_open_own(int alias) {
    HOLD(mutex);
    int fd = look_up_own(alias);
    if (fd < 0)
        return fd;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy >= 0 ? copy : negative_errno();
}

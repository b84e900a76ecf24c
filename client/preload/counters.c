#include "client/preload/counters.h"

#include <fcntl.h>
#include <stdio.h>

#include "client/core/file_identity.h"
#include "client/preload/fetch.h"
#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "client/preload/offers.h"

/* A header of 64 bytes, and 10,000 counts of 8. */
#define COUNTER_FILE_BYTES 80064

/* The file that this thread has just created, and has not yet given a size. */
static THREAD_LOCAL struct {
    bool exists;
    int fd;
    FileIdentity identity;
    FileName name;
} created;

static THREAD_LOCAL enum {
    STEP_NONE,
    STEP_EXPORTED_MEMORY,
    STEP_MADE_UNKNOWN_FILE,
} step;

static atomic_bool has_offered;

static void forget_counters(void) {
    created.exists = false;
    has_offered = false;
}
CALL_IN_FORKED_CHILD(forget_counters)

/* A tensor is opened before it is dropped. So if no handle has led to gdrd, the missing file is a
 * CPU tensor's, or its exporter was in this container and has ended. */
static int fetch_counters(const char *name) {
    if (!fetch_was_tried())
        return -1;
    INTERLUDE;
    Error error;
    bool has_peer = fetch_has_succeeded();
    int fd = fetch_table(name, has_peer ? FETCH_NEEDED : FETCH_OPTIONAL, &error);
    if (fd < 0 && has_peer && error.code != ERROR_NO_SUCH_EXPORT)
        WARN_ONCE("cannot tell an exporter that a tensor has been dropped, so it will keep that "
                  "memory: %s. %s",
                  error.message, error.remedy);
    return fd >= 0 ? fd : -1;
}

int counters_open(const char *name, int flags, mode_t mode) {
    int saved_errno = errno;
    int fd = next_shm_open(name, flags, mode);
    if (strlen(name) >= FILE_NAME_BYTES)
        return fd;
    if (flags & O_CREAT) {
        created.exists =
            fd >= 0 && token_exists() && file_identity_read(fd, &created.identity) == 0;
        created.fd = fd;
        snprintf(created.name.text, sizeof created.name.text, "%s", name);
    } else if (fd < 0 && (errno == ENOENT || errno == EACCES)) {
        fd = fetch_counters(name);
        if (fd >= 0)
            errno = saved_errno;
    }
    return fd;
}

static void offer_if_counters(off_t size) {
    INTERLUDE;
    if (!fd_has_identity(created.fd, created.identity))
        return;
    bool is_known = size == COUNTER_FILE_BYTES;
    step = step == STEP_EXPORTED_MEMORY && !is_known ? STEP_MADE_UNKNOWN_FILE : STEP_NONE;
    if (!is_known)
        return;
    has_offered = true;
    AUTO_CLOSE int copy = fcntl(created.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (copy < 0 || offers_add(OFFER_COUNTS, created.name.text, &copy) < 0)
        WARN_ONCE("tensors that other containers drop will not be freed, because %s cannot be "
                  "offered: %s",
                  created.name.text, strerror(errno));
}

int counters_note_size(int result, int fd, off_t size) {
    if (result == 0 && created.exists && fd == created.fd) {
        created.exists = false;
        offer_if_counters(size);
    }
    return result;
}

/* Returns whether the file is another container's. */
static bool let_go(const char *name) {
    INTERLUDE;
    if (has_offered)
        offers_remove(name);
    return fetch_has_succeeded() && fetch_has_table(name);
}

/* The last process to close the file deletes it, and ends if that fails. It can be an importer. */
int counters_unlink(const char *name) {
    return let_go(name) ? 0 : next_shm_unlink(name);
}

void counters_note_memory_export(void) {
    step = STEP_EXPORTED_MEMORY;
}

void counters_note_event_export(void) {
    if (step == STEP_MADE_UNKNOWN_FILE && !has_offered)
        WARN_ONCE("this PyTorch's file of reference counts has a size that libgdrshare does not "
                  "know, so it is not carried. Tensors that other containers drop will not be "
                  "freed.");
    step = STEP_NONE;
}

#include "daemon/broker/ipc_exporters.h"

#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "daemon/broker/fd_checks.h"
#include "daemon/loop/closer.h"
#include "daemon/tenant/audit.h"
#include "daemon/tenant/space.h"

/* An exporter tries to connect at least once a second, and then has its files to send. */
#define RETURN_MS 5000
/* A process's connection closes a moment before its work on the GPU stops. */
#define LEAVING_MS 1000
#define ENDED_MS (UINT64_C(60) * 60 * 1000)
#define ENDED_MAX 256
#define ENDED_PER_WORKLOAD_MAX 16
/* This bounds the reading that one connection's end can cause. */
#define EVENT_FILES_READ_MAX 16
#define EVENTS_PER_FILE 4096

typedef struct IpcFile {
    LIST_ENTRY(IpcFile) link;
    IpcFileKind kind;
    int fd;
    char *name;
} IpcFile;

/* The driver's file of events, as seen with driver 580. Recording an event raises its `recorded`,
 * and the GPU copies that number to `reached` when the stream gets there. */
typedef struct {
    struct {
        uint32_t reached;
        uint32_t unused[3];
    } semaphores[EVENTS_PER_FILE];
    uint32_t recorded[EVENTS_PER_FILE];
} EventFile;

/* A file of another size has a layout that gdrd does not know, and counts as none. */
static uint64_t count_pending_in(int fd) {
    static EventFile file;
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size != sizeof file ||
        pread(fd, &file, sizeof file, 0) != sizeof file)
        return 0;
    uint64_t count = 0;
    for (size_t i = 0; i < EVENTS_PER_FILE; i++)
        count += (int32_t)(file.recorded[i] - file.semaphores[i].reached) > 0;
    return count;
}

static int compare_files(const void *left, const void *right) {
    return strcmp(((const IpcFile *)left)->name, ((const IpcFile *)right)->name);
}

static IpcFile *find_file(const IpcExporter *exporter, const char *name) {
    IpcFile **found =
        tfind(&(IpcFile){.name = (char *)name}, &exporter->files_by_name, compare_files);
    return found ? *found : NULL;
}

static void remove_file(IpcExporter *exporter, IpcFile *file) {
    tdelete(file, &exporter->files_by_name, compare_files);
    LIST_REMOVE(file, link);
    exporter->counts[file->kind]--;
    closer_dispose(file->fd);
    free(file->name);
    free(file);
}

static void remove_all_files(IpcExporter *exporter) {
    for (IpcFile *file = LIST_FIRST(&exporter->files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        remove_file(exporter, file);
    }
}

/* Counts the pending events, and lets go of every file that has none. */
static void keep_only_pending(IpcExporter *exporter) {
    size_t read_count = 0;
    exporter->pending_events = 0;
    for (IpcFile *file = LIST_FIRST(&exporter->files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        bool is_read = file->kind == IPC_FILE_EVENTS && read_count++ < EVENT_FILES_READ_MAX;
        uint64_t pending = is_read ? count_pending_in(file->fd) : 0;
        exporter->pending_events += pending;
        if (pending == 0)
            remove_file(exporter, file);
    }
}

static void ipc_exporter_free(IpcExporter *exporter) {
    TAILQ_REMOVE(&exporter->all->list, exporter, link);
    remove_all_files(exporter);
    if (exporter->timer)
        event_free(exporter->timer);
    charge_close(&exporter->charge);
    free((char *)exporter->actor.workload);
    free(exporter->name);
    free(exporter->space);
    free(exporter);
}

/* A workload that crashes again and again pushes out its own records before those of others. */
static void make_room_for_record(const IpcExporter *newcomer) {
    IpcExporter *other;
    IpcExporter *oldest = NULL;
    IpcExporter *oldest_own = NULL;
    size_t count = 0;
    size_t own_count = 0;
    TAILQ_FOREACH (other, &newcomer->all->list, link) {
        if (other->state != IPC_EXPORTER_ENDED)
            continue;
        if (count++ == 0)
            oldest = other;
        if (other->charge.account == newcomer->charge.account && own_count++ == 0)
            oldest_own = other;
    }
    if (own_count >= ENDED_PER_WORKLOAD_MAX)
        ipc_exporter_free(oldest_own);
    else if (count >= ENDED_MAX)
        ipc_exporter_free(oldest);
}

static void enter_state(IpcExporter *exporter, IpcExporterState state, uint64_t milliseconds) {
    struct timeval time = timeval_from_ms(milliseconds);
    exporter->state = state;
    charge_force(&exporter->charge, RESOURCE_DESCRIPTORS, ipc_exporter_count_fds(exporter));
    if (event_add(exporter->timer, &time) < 0)
        ipc_exporter_free(exporter);
}

/* The process may only have lost its connection. */
static bool has_returned(const IpcExporter *exporter) {
    const IpcExporter *other;
    TAILQ_FOREACH (other, &exporter->all->list, link)
        if (other->serial > exporter->serial && other->charge.account == exporter->charge.account &&
            string_equal(other->name, exporter->name))
            return true;
    return false;
}

static void on_timer(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    IpcExporter *exporter = context;
    keep_only_pending(exporter);
    if (exporter->pending_events == 0 || has_returned(exporter)) {
        ipc_exporter_free(exporter);
        return;
    }
    /* An open file would keep the whole /dev/shm of the dead container in memory. With no file
     * left, the next timer finds nothing pending and ends the record. */
    remove_all_files(exporter);
    ipc_exporter_audit(exporter, "pending-events", &exporter->actor, &exporter->charge);
    make_room_for_record(exporter);
    enter_state(exporter, IPC_EXPORTER_ENDED, ENDED_MS);
}

void ipc_exporter_disconnect(IpcExporter *exporter) {
    if (!exporter)
        return;
    keep_only_pending(exporter);
    exporter->since = (uint64_t)time(NULL);
    if (exporter->pending_events == 0)
        ipc_exporter_free(exporter);
    else
        enter_state(exporter, IPC_EXPORTER_LEAVING, LEAVING_MS);
}

int ipc_exporter_new(IpcExporters *all, const char *space, const char *name, const Actor *actor,
                     const Charge *payer, IpcExporter **ret, Error *error) {
    IpcExporter *exporter = malloc(sizeof *exporter);
    if (!exporter)
        return error_set_no_memory(error);
    *exporter = (IpcExporter){.all = all,
                              .serial = ++all->last_serial,
                              .space = strdup(space),
                              .name = strdup(name),
                              .actor = *actor,
                              .since = (uint64_t)time(NULL),
                              .timer = evtimer_new(all->loop, on_timer, exporter)};
    exporter->actor.workload = actor->workload ? strdup(actor->workload) : NULL;
    charge_open_beside(&exporter->charge, payer);
    TAILQ_INSERT_TAIL(&all->list, exporter, link);
    if (!exporter->space || !exporter->name || !exporter->timer ||
        (actor->workload && !exporter->actor.workload)) {
        ipc_exporter_free(exporter);
        return error_set_no_memory(error);
    }
    for (IpcExporter *other = TAILQ_FIRST(&all->list), *next; other != exporter; other = next) {
        next = TAILQ_NEXT(other, link);
        if (other->state == IPC_EXPORTER_ENDED && string_equal(other->name, name) &&
            other->charge.account == exporter->charge.account)
            ipc_exporter_free(other);
    }
    *ret = exporter;
    return 0;
}

int ipc_exporter_add(IpcExporter *exporter, IpcFileKind kind, const char *name, int *fd,
                     Error *error) {
    int r = kind == IPC_FILE_SEGMENT ? fd_check_chunk(*fd, error) : fd_check_shm_file(*fd, error);
    if (r < 0)
        return r;
    ipc_exporter_remove(exporter, name);
    AUTO_FREE char *own_name = strdup(name);
    AUTO_FREE IpcFile *file = own_name ? malloc(sizeof *file) : NULL;
    if (!file)
        return error_set_no_memory(error);
    *file = (IpcFile){.kind = kind, .name = own_name};
    if (!tsearch(file, &exporter->files_by_name, compare_files))
        return error_set_no_memory(error);
    IpcFile *added = MOVE(file);
    added->name = MOVE(own_name);
    added->fd = fd_move(fd);
    LIST_INSERT_HEAD(&exporter->files, added, link);
    exporter->counts[kind]++;
    return 0;
}

void ipc_exporter_remove(IpcExporter *exporter, const char *name) {
    IpcFile *file = find_file(exporter, name);
    if (file)
        remove_file(exporter, file);
}

size_t ipc_exporter_count_fds(const IpcExporter *exporter) {
    size_t count = 0;
    for (IpcFileKind kind = 0; exporter && kind < IPC_FILE_KIND_COUNT; kind++)
        count += exporter->counts[kind];
    return count;
}

void ipc_exporter_audit(const IpcExporter *exporter, const char *event, const Actor *actor,
                        Charge *payer) {
    if (!charge_count_audit_line(payer))
        return;
    char space[PATH_MAX + 128];
    snprintf(space, sizeof space, "%.*s", space_shown_length(exporter->space), exporter->space);
    const AuditDetail details[] = {{"space", space}, {"exporter", exporter->name}};
    audit_write(event, actor, details, ARRAY_LENGTH(details));
}

void ipc_exporters_init(IpcExporters *all, struct event_base *loop) {
    *all = (IpcExporters){.loop = loop, .started_at_ms = now_ms()};
    TAILQ_INIT(&all->list);
}

void ipc_exporters_release(IpcExporters *all) {
    for (IpcExporter *exporter = TAILQ_FIRST(&all->list), *next; exporter; exporter = next) {
        next = TAILQ_NEXT(exporter, link);
        ipc_exporter_free(exporter);
    }
}

bool ipc_exporters_are_returning(const IpcExporters *all) {
    return now_ms() - all->started_at_ms < RETURN_MS;
}

int ipc_exporters_find(const IpcExporters *all, const char *space, const char *name,
                       const IpcExporter **ret) {
    int fd = -1;
    const IpcExporter *exporter;
    TAILQ_FOREACH (exporter, &all->list, link) {
        if (exporter->state != IPC_EXPORTER_CONNECTED || !string_equal(exporter->space, space))
            continue;
        const IpcFile *file = find_file(exporter, name);
        if (!file)
            continue;
        if (fd >= 0)
            return -1;
        fd = file->fd;
        *ret = exporter;
    }
    return fd;
}

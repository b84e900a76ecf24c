/* The processes that share through CUDA's own IPC, and the files that they offer.
 *
 * Such a process runs under libgdrshare.so (client/preload). Its handles reach the importer by the
 * program's own means, but each refers to a file that another container cannot open: the driver's
 * file of events, a table such as PyTorch's reference counts, or one allocation of an expandable
 * segment. The process offers these files under names, and others in its space fetch them.
 *
 * They are not exports. A large model has thousands, which come and go one by one, and only the
 * handle says what each is. So gdrd has nothing to confirm with the driver, charges them only as
 * descriptors, and lists one line for each process.
 *
 * The offers last as long as the connection that made them. That also covers exec(), which ends a
 * process's CUDA state but not the process. They are not stored for a restart, because the process
 * makes them again on a new connection.
 *
 * When a process ends between recording an event and the GPU's reaching it, the event never
 * completes, and whoever waits for it hangs. gdrd could end that wait by writing to the file, but
 * the importer would then go on with data that was never written. So gdrd only reads the file, and
 * keeps the process in its listings for a while, where it explains the hang. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "daemon/tenant/quotas.h"

typedef enum {
    IPC_FILE_EVENTS,
    IPC_FILE_TABLE,
    IPC_FILE_SEGMENT,
    IPC_FILE_KIND_COUNT,
} IpcFileKind;

typedef enum {
    IPC_EXPORTER_CONNECTED,
    IPC_EXPORTER_LEAVING, /* It left events pending, which may yet complete. It is not listed. */
    IPC_EXPORTER_ENDED,   /* They did not. Only the record is left. */
} IpcExporterState;

typedef struct IpcExporter {
    struct IpcExporters *all;
    TAILQ_ENTRY(IpcExporter) link;
    uint64_t serial; /* Tells it from a later one at the same address. */
    char *space;
    char *name;
    Actor actor;    /* It owns its workload's name. */
    uint64_t since; /* When it connected, or later when it ended, in Unix seconds. */
    IpcExporterState state;
    void *files_by_name; /* A tsearch() tree. */
    LIST_HEAD(, IpcFile) files;
    size_t counts[IPC_FILE_KIND_COUNT];
    uint64_t pending_events;
    /* The connection pays for the files. This pays for those that outlast it. */
    Charge charge;
    struct event *timer;
} IpcExporter;

typedef struct IpcExporters {
    struct event_base *loop;
    TAILQ_HEAD(, IpcExporter) list; /* The oldest comes first. */
    uint64_t last_serial;
    uint64_t started_at_ms;
} IpcExporters;

void ipc_exporters_init(IpcExporters *all, struct event_base *loop);
void ipc_exporters_release(IpcExporters *all);
/* Whether gdrd has started so lately that an exporter may not have connected again yet. */
bool ipc_exporters_are_returning(const IpcExporters *all);
/* Returns the descriptor that is offered under `name`, which is borrowed, and gives its exporter.
 * Returns -1 if nobody offers one, and also if two do, since either could be the wrong memory. */
int ipc_exporters_find(const IpcExporters *all, const char *space, const char *name,
                       const IpcExporter **ret);

/* `payer` is the charge of the connection. */
int ipc_exporter_new(IpcExporters *all, const char *space, const char *name, const Actor *actor,
                     const Charge *payer, IpcExporter **ret, Error *error);
/* Call this when the connection has ended, and then forget the exporter. It accepts NULL. */
void ipc_exporter_disconnect(IpcExporter *exporter);
/* Takes `*fd` if it succeeds. The file replaces the exporter's earlier one of that name. */
int ipc_exporter_add(IpcExporter *exporter, IpcFileKind kind, const char *name, int *fd,
                     Error *error);
/* Does nothing if the exporter has no such file. */
void ipc_exporter_remove(IpcExporter *exporter, const char *name);
/* It accepts NULL. */
size_t ipc_exporter_count_fds(const IpcExporter *exporter);
/* Writes a line about the exporter to the audit log, if `payer` can pay for it. */
void ipc_exporter_audit(const IpcExporter *exporter, const char *event, const Actor *actor,
                        Charge *payer);

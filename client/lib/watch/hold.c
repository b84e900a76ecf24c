#include "client/lib/watch/hold.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "proto/io.gdrd.broker.h"
#include "proto/types/reader_table.h"

struct HoldTable {
    LIST_ENTRY(HoldTable) link;
    size_t references;
    uint64_t id;
    pid_t pid;           /* of the process that has it mapped; 0 in a child */
    ReaderTable *shared; /* or NULL until it is mapped */
    int socket;
    FileIdentity socket_identity;
    uint64_t ticket_count;
    bool is_abandoned;
    char socket_path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, HoldTable) tables;
static bool has_fork_handlers;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

static void leave_tables_to_parent(void) {
    HoldTable *table;
    LIST_FOREACH (table, &tables, link) {
        fd_close_if_same(&table->socket, table->socket_identity);
        table->pid = 0;
    }
    drop_lock();
}

/* The pid also gives away a child that was made without fork(), and so without its handlers. */
static bool is_own(const HoldTable *table) {
    return table->pid == getpid();
}

/* These functions need the lock. */

static void unref(HoldTable *table) {
    if (!table || --table->references > 0)
        return;
    LIST_REMOVE(table, link);
    if (is_own(table))
        munmap(table->shared, sizeof(ReaderTable));
    fd_close_if_same(&table->socket, table->socket_identity);
    free(table);
}

/* The lowest free slot is taken, because gdrd charges for all up to the highest. */
static bool take_slot(HoldTable *table, Hold *hold) {
    for (size_t index = 0; index < READER_SLOTS; index++) {
        ReaderSlot *slot = &table->shared->slots[index];
        if (atomic_load_explicit(&slot->ticket, memory_order_relaxed) != 0)
            continue;
        *hold = (Hold){.table = table, .ticket = ++table->ticket_count * READER_SLOTS + index};
        atomic_store(&slot->ticket, hold->ticket);
        table->references++;
        return true;
    }
    return false;
}

static bool take_any_slot(Hold *hold, const char *socket_path, HoldTable **kept) {
    HoldTable *table;
    LIST_FOREACH (table, &tables, link)
        if (!table->is_abandoned && string_equal(table->socket_path, socket_path) &&
            is_own(table) && take_slot(table, hold))
            break;
    if (!table)
        return false;
    table->references++;
    unref(*kept);
    *kept = table;
    return true;
}

static int add_table(const char *socket_path, Message *reply, HoldTable **ret, Error *error) {
    const json_object *parameters = reply_parameters(reply);
    const int *memfd = message_find_fd(reply, parameters, FIELD_TABLE_FD);
    int *socket = message_find_fd(reply, parameters, FIELD_SOCKET_FD);
    struct stat status;
    if (!memfd || !socket || fstat(*memfd, &status) < 0 ||
        (uint64_t)status.st_size < sizeof(ReaderTable))
        return error_set_odd_reply(error, "a reader's table or socket");
    size_t path_size = strlen(socket_path) + 1;
    AUTO_FREE HoldTable *table = calloc(1, sizeof *table + path_size);
    if (!table || file_identity_read(*socket, &table->socket_identity) < 0)
        return error_set_no_memory(error);
    table->shared = mmap(NULL, sizeof(ReaderTable), PROT_READ | PROT_WRITE, MAP_SHARED, *memfd, 0);
    if (table->shared == MAP_FAILED)
        return error_set_errno(error, errno, "map the reader's table");
    /* If this fails, a child keeps its parent's holds alive, which errs on the safe side. */
    (void)madvise(table->shared, sizeof(ReaderTable), MADV_DONTFORK);
    memcpy(table->socket_path, socket_path, path_size);
    table->references = 1;
    table->id = field_uint_or(parameters, FIELD_READER, 0);
    table->pid = getpid();
    table->socket = fd_move(socket);
    LIST_INSERT_HEAD(&tables, table, link);
    *ret = MOVE(table);
    return 0;
}

/* These functions take the lock. */

static void install_fork_handlers(void) {
    has_fork_handlers = pthread_atfork(take_lock, drop_lock, leave_tables_to_parent) == 0;
}

bool hold_take(Hold *hold, const char *socket_path, HoldTable **kept) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    if (!has_fork_handlers)
        return false;
    take_lock();
    bool has_slot = take_any_slot(hold, socket_path, kept);
    drop_lock();
    return has_slot;
}

int hold_take_in_new_table(Hold *hold, const char *socket_path, HoldTable **kept, Message *reply,
                           Error *error) {
    if (!has_fork_handlers)
        return error_set_no_memory(error);
    int r = 0;
    take_lock();
    /* Another thread may have added a table meanwhile, and the process should count only once. */
    if (!take_any_slot(hold, socket_path, kept)) {
        HoldTable *table = NULL;
        r = add_table(socket_path, reply, &table, error);
        if (r >= 0)
            (void)take_any_slot(hold, socket_path, kept);
        unref(table);
    }
    message_release(reply);
    drop_lock();
    return r;
}

uint64_t hold_reader_id(const Hold *hold) {
    return hold->table->id;
}

void hold_table_unref(HoldTable *table) {
    if (!table)
        return;
    take_lock();
    unref(table);
    drop_lock();
}

/* A full socket loses nothing, since gdrd looks at the whole table for each nudge that it reads. */
void hold_release(Hold *hold) {
    Hold ended = hold_move(hold);
    HoldTable *table = ended.table;
    if (table && is_own(table)) {
        ReaderSlot *slot = &table->shared->slots[ended.ticket % READER_SLOTS];
        atomic_store(&slot->ticket, 0);
        if (atomic_load(&slot->is_awaited) &&
            fd_has_identity(table->socket, table->socket_identity))
            (void)send(table->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    hold_table_unref(table);
}

void hold_abandon_table(Hold *hold) {
    take_lock();
    hold->table->is_abandoned = true;
    drop_lock();
    hold_release(hold);
}

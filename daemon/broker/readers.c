#include "daemon/broker/readers.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "daemon/broker/fd_checks.h"
#include "daemon/broker/reader_record.h"
#include "daemon/loop/closer.h"
#include "proto/types/wire_limits.h"

/* gdrd stops listening for this long after a nudge that it did not ask for, so that a process
 * cannot take more of the loop with nudges than it does with the calls that led to them. */
#define NUDGE_PAUSE_MS 100
#define LOCK_TEST_INTERVAL_MAX_MS 1000

struct Reader {
    uint64_t id;
    Readers *readers;
    Holder holder; /* It owns its workload's name. */
    Charge charge;
    ReaderTable *table;
    int table_fd; /* Not the open file that has the lock. */
    int socket;
    Hold **holds; /* By slot. Each is NULL until its slot is first used. */
    size_t hold_count;

    struct event *input;
    struct event *timer;
    uint64_t lock_test_interval_ms; /* 0 until the socket has hung up. */
    size_t entry;                   /* In the restart store, or NO_SLOT. */
    bool is_in_ledger;
    NotifierWaiter removal;
    LIST_ENTRY(Reader) link;
};

static int compare_ids(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

Reader *readers_find(const Readers *readers, uint64_t id) {
    Reader **node = tfind(&id, &readers->by_id, compare_ids);
    return node ? *node : NULL;
}

/* Takes the reader out of everything in gdrd that could reach it. It may be called twice. */
static void unlist(Reader *reader) {
    if (reader->input)
        event_free(MOVE(reader->input));
    if (reader->timer)
        event_free(MOVE(reader->timer));
    for (; reader->hold_count > 0; reader->hold_count--) {
        AUTO_FREE Hold *hold = reader->holds[reader->hold_count - 1];
        if (hold)
            hold_forget(hold);
    }
    if (!reader->link.le_prev)
        return;
    tdelete(reader, &reader->readers->by_id, compare_ids);
    LIST_REMOVE(reader, link);
    reader->link.le_prev = NULL;
}

static void reader_free(Reader *reader) {
    if (!reader)
        return;
    unlist(reader);
    if (reader->table)
        munmap(reader->table, sizeof(ReaderTable));
    closer_dispose(reader->table_fd);
    closer_dispose(reader->socket);
    charge_close(&reader->charge);
    free(reader->holds);
    free((char *)reader->holder.actor.workload);
    free(reader);
}

static void reader_free_indirect(Reader **reader) {
    reader_free(*reader);
}

void readers_release(Readers *readers) {
    for (Reader *reader = LIST_FIRST(&readers->all), *next; reader; reader = next) {
        next = LIST_NEXT(reader, link);
        reader_free(reader);
    }
}

/* The ledger lists the readers that the next gdrd must find, so that it can tell if one is lost. */
static void set_in_ledger(Reader *reader, bool is_in_ledger) {
    ReaderLedger *ledger = reader->readers->store->reader_ledger;
    if (reader->is_in_ledger == is_in_ledger)
        return;
    reader->is_in_ledger = is_in_ledger;
    if (reader->entry != NO_SLOT)
        ledger->reader_ids[reader->entry] = is_in_ledger ? reader->id : 0;
    else if (is_in_ledger)
        ledger->unstored_count++;
    else
        ledger->unstored_count--;
}

static void finish_removal(NotifierWaiter *waiter) {
    reader_free(CONTAINER_OF(waiter, Reader, removal));
}

/* The reader stays open and charged until systemd has dropped its copies. That bounds how many can
 * pile up, and spares PID 1 the closing of whatever the process has left in the socket. */
static void remove_reader(Reader *reader) {
    Store *store = reader->readers->store;
    FOR_EACH (place, reader->holds, reader->hold_count)
        if (*place)
            hold_end(*place);
    unlist(reader);
    set_in_ledger(reader, false);
    if (reader->entry != NO_SLOT)
        store_remove_reader(store, reader->entry);
    reader->removal.done = finish_removal;
    if (reader->entry == NO_SLOT || !store_await(store, &reader->removal))
        reader_free(reader);
}

static void end_released_holds(Reader *reader) {
    FOR_EACH (place, reader->holds, reader->hold_count)
        if (*place && !hold_is_current(*place))
            hold_end(*place);
}

static void set_timer(Reader *reader, uint64_t delay_ms) {
    struct timeval delay = timeval_from_ms(delay_ms);
    event_del(reader->input);
    event_add(reader->timer, &delay);
}

/* A test that fails proves nothing, so the process then counts as still there. */
static bool is_table_mapped(const Reader *reader) {
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(reader->table_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

/* A later process with the same pid only makes the reader last longer. */
static bool has_process_ended(const Reader *reader) {
    pid_t pid = reader->holder.actor.pid;
    if (pid == 0)
        return false;
    AUTO_CLOSE int pidfd = process_open(pid);
    return pidfd < 0 ? errno == ESRCH : pidfd_has_ended(pidfd);
}

static void test_lock(Reader *reader) {
    if (!is_table_mapped(reader) || has_process_ended(reader)) {
        remove_reader(reader);
        return;
    }
    end_released_holds(reader);
    reader->lock_test_interval_ms =
        u64_min(2 * reader->lock_test_interval_ms + 1, LOCK_TEST_INTERVAL_MAX_MS);
    set_timer(reader, reader->lock_test_interval_ms);
}

static void on_timer(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Reader *reader = context;
    if (reader->lock_test_interval_ms > 0)
        test_lock(reader);
    else
        event_add(reader->input, NULL);
}

/* Returns false once the socket is of no more use. Reading a message would close any descriptors in
 * it, which can block, so this looks first, and leaves such a message where it is. */
static bool take_nudge(int socket) {
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
    ssize_t size = recvmsg(socket, &message, MSG_PEEK | MSG_DONTWAIT);
    if (size < 0)
        return errno == EAGAIN;
    return size > 0 && !(message.msg_flags & MSG_CTRUNC) &&
           recv(socket, &byte, 1, MSG_DONTWAIT) > 0;
}

static void on_input(evutil_socket_t fd, short what, void *context) {
    (void)what;
    Reader *reader = context;
    if (!take_nudge(fd)) {
        shutdown(fd, SHUT_RDWR);
        test_lock(reader);
        return;
    }
    end_released_holds(reader);
    if (reader->holder.nudges_due > 0)
        reader->holder.nudges_due--;
    else if (is_table_mapped(reader))
        set_timer(reader, NUDGE_PAUSE_MS);
    else
        remove_reader(reader);
}

static int reader_new(Readers *readers, const Actor *process, pid_t own_pid, Reader **ret,
                      Error *error) {
    AUTO(reader_free_indirect) Reader *reader = malloc(sizeof *reader);
    if (!reader)
        return error_set_no_memory(error);
    *reader = (Reader){.readers = readers,
                       .holder = {.actor = *process, .own_pid = own_pid},
                       .table_fd = -1,
                       .socket = -1,
                       .entry = NO_SLOT};
    if (process->workload && !(reader->holder.actor.workload = strdup(process->workload)))
        return error_set_no_memory(error);
    int r = charge_open(&reader->charge, readers->quotas, process, error);
    if (r < 0)
        return r;
    *ret = MOVE(reader);
    return 0;
}

/* These are its table and its socket, and the three descriptors in its entry where they count. */
static uint64_t count_open_files(const Reader *reader) {
    return reader->readers->quotas->limits.records_are_counted ? 3 : 2;
}

/* Maps the table, listens to the socket and lists the reader. */
static int enlist(Reader *reader, Error *error) {
    Readers *readers = reader->readers;
    ReaderTable *table =
        mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, reader->table_fd, 0);
    if (table == MAP_FAILED)
        return error_set_errno(error, errno, "map a reader's table");
    reader->table = table;
    reader->input =
        event_new(readers->loop, reader->socket, EV_READ | EV_PERSIST, on_input, reader);
    reader->timer = evtimer_new(readers->loop, on_timer, reader);
    if (!reader->input || !reader->timer || event_add(reader->input, NULL) < 0 ||
        !tsearch(reader, &readers->by_id, compare_ids))
        return error_set_no_memory(error);
    LIST_INSERT_HEAD(&readers->all, reader, link);
    return 0;
}

/* A duplicate would share gdrd's open file, and with it the lock, so this opens the memfd anew. */
static int open_with_lock(int memfd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) < 0)
        return negative_errno();
    return fd_move(&fd);
}

static int make_ends(Reader *reader, ReaderWelcome *welcome) {
    int fd = reader->table_fd = memfd_create("gdrd-reader", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    int pair[2];
    if (fd < 0 || ftruncate(fd, sizeof(ReaderTable)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
        getrandom(&reader->id, sizeof reader->id, 0) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    reader->socket = pair[0];
    welcome->socket = pair[1];
    welcome->id = reader->id = reader->id % WIRE_NUMBER_MAX + 1;
    int r = open_with_lock(fd);
    if (r < 0)
        return r;
    welcome->table = r;
    return 0;
}

/* An import never waits for systemd, so nothing waits for this entry either. If it is lost, or the
 * store has no room for it, the ledger tells the next gdrd so. */
static int add_to_store(Reader *reader, Error *error) {
    Readers *readers = reader->readers;
    size_t entry = store_find_reader_entry(
        readers->store, readers->quotas->limits.most[RESOURCE_EXPORTS][SCOPE_NODE]);
    if (entry == NO_SLOT)
        return 0;
    int r = notifier_reserve(readers->store->notifier, error);
    if (r < 0)
        return r;
    int bundle = reader_record_pack(&(ReaderRecord){.id = reader->id,
                                                    .process = reader->holder.actor,
                                                    .own_pid = reader->holder.own_pid,
                                                    .table = reader->table_fd,
                                                    .socket = reader->socket});
    if (bundle < 0)
        return error_set_errno(error, bundle, "store the reader for a restart");
    store_add_reader(readers->store, entry, bundle);
    reader->entry = entry;
    return 0;
}

int readers_add(Readers *readers, const Actor *process, pid_t own_pid, ReaderWelcome *welcome,
                Error *error) {
    *welcome = (ReaderWelcome){.table = -1, .socket = -1};
    AUTO(reader_free_indirect) Reader *reader = NULL;
    int r = reader_new(readers, process, own_pid, &reader, error);
    if (r < 0)
        return r;
    assert(reader);
    r = charge_set(&reader->charge, RESOURCE_READERS, 1, error);
    if (r < 0)
        return r;
    r = charge_set(&reader->charge, RESOURCE_OPEN_FILES, count_open_files(reader), error);
    if (r < 0)
        return r;
    r = make_ends(reader, welcome);
    if (r < 0)
        return error_set_errno(error, r, "make a reader's table and socket");
    r = enlist(reader, error);
    if (r < 0)
        return r;
    r = add_to_store(reader, error);
    if (r < 0)
        return r;
    reader = NULL;
    return 0;
}

/* Returns NULL if memory is short. The caller has charged for the slots up to `index`. */
static Hold *find_hold(Reader *reader, size_t index) {
    if (index >= reader->hold_count) {
        Hold **holds = reallocarray(reader->holds, index + 1, sizeof(Hold *));
        if (!holds)
            return NULL;
        reader->holds = holds;
        while (reader->hold_count <= index)
            holds[reader->hold_count++] = NULL;
    }
    if (!reader->holds[index] && (reader->holds[index] = malloc(sizeof(Hold))))
        *reader->holds[index] =
            (Hold){.holder = &reader->holder, .slot = &reader->table->slots[index]};
    return reader->holds[index];
}

bool reader_has_ticket(const Reader *reader, uint64_t ticket) {
    return ticket >= READER_SLOTS &&
           atomic_load(&reader->table->slots[ticket % READER_SLOTS].ticket) == ticket;
}

bool reader_begin_hold(Reader *reader, uint64_t ticket, ReadershipKey key) {
    size_t index = ticket % READER_SLOTS;
    Error unused;
    if (index >= reader->hold_count) {
        if (charge_set(&reader->charge, RESOURCE_HELD_BUFFERS, index + 1, &unused) < 0)
            return false;
        reader->table->noted_count = index + 1;
    }
    set_in_ledger(reader, true);
    Hold *hold = find_hold(reader, index);
    return hold && hold_begin(hold, &reader->readers->readerships, key, ticket) == 0;
}

/* The holds that ended while gdrd was away come back too, and then end like any other. */
static int restore_holds(Reader *reader, Error *error) {
    size_t count = u64_min(reader->table->noted_count, READER_SLOTS);
    charge_force(&reader->charge, RESOURCE_HELD_BUFFERS, count);
    reader->holder.nudges_due = count;
    for (size_t index = 0; index < count; index++) {
        const ReaderSlot *slot = &reader->table->slots[index];
        ReadershipKey key = {.name_digest = slot->name_digest, .generation = slot->generation};
        uint64_t ticket = atomic_load(&slot->noted_ticket);
        Hold *hold = find_hold(reader, index);
        if (!hold ||
            (ticket != 0 && hold_begin(hold, &reader->readers->readerships, key, ticket) < 0))
            return error_set_no_memory(error);
    }
    return 0;
}

static int restore(Readers *readers, size_t entry, int bundle, Error *error) {
    AUTO(reader_record_release) ReaderRecord record = {.table = -1, .socket = -1};
    int r = reader_record_unpack(bundle, &record, error);
    if (r < 0)
        return r;
    if (readers_find(readers, record.id) ||
        fd_check_host_chunk(record.table, sizeof(ReaderTable), error) < 0)
        return error_set(error, ERROR_BAD_MESSAGE, "Restart the reading process.",
                         "its table is damaged");
    AUTO(reader_free_indirect) Reader *reader = NULL;
    r = reader_new(readers, &record.process, record.own_pid, &reader, error);
    if (r < 0)
        return r;
    assert(reader);
    reader->id = record.id;
    reader->entry = entry;
    reader->table_fd = fd_move(&record.table);
    reader->socket = fd_move(&record.socket);
    charge_force(&reader->charge, RESOURCE_READERS, 1);
    charge_force(&reader->charge, RESOURCE_OPEN_FILES, count_open_files(reader));
    r = enlist(reader, error);
    if (r < 0)
        return r;
    r = restore_holds(reader, error);
    if (r < 0)
        return r;
    reader = NULL;
    return 0;
}

void readers_restore(Readers *readers, const char *name, int bundle) {
    Error error;
    if (restore(readers, store_adopt_reader_entry(readers->store, name), bundle, &error) < 0)
        store_set_aside(readers->store, name, error.message);
}

void readers_finish_restoring(Readers *readers) {
    Store *store = readers->store;
    ReaderLedger *ledger = store->reader_ledger;
    bool is_whole = store->continues_reader_ledger && ledger->unstored_count == 0;
    for (size_t entry = 0; is_whole && entry < STORED_READERS_MAX; entry++)
        is_whole =
            ledger->reader_ids[entry] == 0 || readers_find(readers, ledger->reader_ids[entry]);
    if (!is_whole) {
        ledger->known_after = generations_next(&store->generations);
        atomic_signal_fence(memory_order_seq_cst);
        ledger->unstored_count = 0;
        /* A new ledger is empty, and its pages take no memory as long as they are not touched. */
        if (store->new_reader_ledger < 0)
            memset(ledger->reader_ids, 0, sizeof ledger->reader_ids);
    }
    store_keep_reader_ledger(store, readers->quotas->limits.most[RESOURCE_EXPORTS][SCOPE_NODE]);
    Reader *reader;
    LIST_FOREACH (reader, &readers->all, link)
        set_in_ledger(reader, true);
}

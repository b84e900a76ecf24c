#include "client/preload/fetch.h"

#include <fcntl.h>
#include <stdio.h>

#include "client/lib/client.h"
#include "client/preload/guest.h"
#include "proto/io.gdrd.broker.h"

/* $GDRD_DEADLINE replaces the first of these. */
#define NEEDED_DEADLINE_MS 15000
#define OPTIONAL_DEADLINE_MS 1000
#define MISSING_PATIENCE_MS 500
#define RETRY_MS 10
/* The last try leaves this long for its reply, so that gdrd is not taken for silent. */
#define REPLY_MARGIN_MS 250
/* gdrd answers sooner than a sleeping thread would wake, and a model takes hundreds of calls. */
#define SPIN_US 200
#define TABLES_KEPT 32
#define FAILURE_KEPT_MS 5000

typedef struct {
    FileName name;
    int fd; /* or -1 after a failure */
    FileIdentity identity;
    uint64_t failed_at_ms;
} Table;

/* It is safe for threads and across fork(); see client/lib/client.h. */
static _Atomic(gdrclient *) shared_client;
static atomic_bool was_tried;
static atomic_bool has_succeeded;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Table tables[TABLES_KEPT];
static size_t tables_added;

static void forget_tables(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tables_added = 0;
}
CALL_IN_FORKED_CHILD(forget_tables)

static int get_client(const gdrclient_options *options, gdrclient **ret, Error *error) {
    if (!shared_client) {
        gdrclient *client = NULL;
        gdrclient *none = NULL;
        gdrclient_error *failure = NULL;
        if (gdrclient_open(options, &client, &failure) < 0) {
            *error = failure->error;
            gdrclient_error_free(failure);
            return error_result(error);
        }
        /* A client checks its socket before each use only in other processes than this one. Here
         * the program does not know of the socket, and may close it at any time. */
        client->pid = 0;
        if (!atomic_compare_exchange_strong(&shared_client, &none, client))
            gdrclient_close(client);
    }
    *ret = shared_client;
    return 0;
}

static int ask(Operation *operation, const FileName *names, size_t count, Message *ret,
               Error *error) {
    operation->spin_us = SPIN_US;
    AUTO_REQUEST request = {0};
    operation_begin_request(operation, &request, METHOD_BROKER_FETCH_IPC);
    writer_begin_array(&request, FIELD_NAMES);
    FOR_EACH (name, names, count)
        writer_string(&request, NO_KEY, name->text);
    writer_end_array(&request);
    return operation_call(operation, &request, ret, error);
}

/* Takes nothing and returns false if the first file is missing. */
static bool take_files(Message *reply, size_t count, FdList *ret) {
    ret->count = 0;
    FOR_EACH_JSON (file, field(reply_parameters(reply), FIELD_FILES)) {
        int *fd = message_find_fd(reply, file, FIELD_FD);
        if (ret->count == count || (!fd && ret->count == 0))
            break;
        ret->fds[ret->count++] = fd ? fd_move(fd) : -1;
    }
    return ret->count > 0;
}

static int choose_deadline(FetchUrgency urgency, uint64_t *ret_ms, Error *error) {
    *ret_ms = OPTIONAL_DEADLINE_MS;
    if (urgency == FETCH_OPTIONAL)
        return 0;
    int r = deadline_load_from_environment(ret_ms, error);
    if (r >= 0 && *ret_ms == 0)
        *ret_ms = NEEDED_DEADLINE_MS;
    return r;
}

int fetch_files(const FileName *names, size_t count, FetchUrgency urgency, FdList *ret,
                Error *error) {
    was_tried = true;
    gdrclient_options options = {0};
    int r = choose_deadline(urgency, &options.deadline_ms, error);
    if (r < 0)
        return r;
    gdrclient *client = NULL;
    r = get_client(&options, &client, error);
    if (r < 0)
        return r;
    AUTO_OPERATION operation = operation_begin(client, &options);
    for (uint64_t patient_until = 0;; poll(NULL, 0, RETRY_MS)) {
        AUTO_MESSAGE reply = {0};
        r = ask(&operation, names, count, &reply, error);
        if (r < 0)
            return r;
        if (take_files(&reply, count, ret))
            break;
        if (patient_until == 0)
            patient_until = now_ms() + (urgency == FETCH_NEEDED ? MISSING_PATIENCE_MS : 0);
        bool may_come =
            now_ms() < patient_until || field_is_true(reply_parameters(&reply), FIELD_JUST_STARTED);
        if (!may_come || now_ms() + REPLY_MARGIN_MS > operation.deadline.ends_at)
            return error_set(error, ERROR_NO_SUCH_EXPORT,
                             "Check that the exporter still runs and has not freed it, and that "
                             "both sides have one gdrd and one GDRD_KEY ('gdrctl ls').",
                             "no process in this space offers %s", names[0].text);
    }
    has_succeeded = true;
    guest_log("fetched %s from gdrd", names[0].text);
    return 0;
}

void fetch_expect_need(void) {
    was_tried = true;
}

bool fetch_was_tried(void) {
    return was_tried;
}

bool fetch_has_succeeded(void) {
    return has_succeeded;
}

static Table *find_table(const char *name) {
    FOR_EACH (table, tables, u64_min(tables_added, TABLES_KEPT))
        if (string_equal(table->name.text, name))
            return table;
    return NULL;
}

static bool is_open(const Table *table) {
    return table && table->fd >= 0 && fd_has_identity(table->fd, table->identity);
}

int fetch_open_kept_table(const char *name) {
    HOLD(mutex);
    const Table *table = find_table(name);
    if (table && table->fd < 0 && now_ms() - table->failed_at_ms < FAILURE_KEPT_MS)
        return -ENOENT;
    int fd = is_open(table) ? fcntl(table->fd, F_DUPFD_CLOEXEC, 0) : -1;
    return fd >= 0 ? fd : -EAGAIN;
}

void fetch_keep_table(const FileName *name, int fd) {
    HOLD(mutex);
    Table *table = find_table(name->text);
    bool is_used = table || tables_added >= TABLES_KEPT;
    if (!table)
        table = &tables[tables_added++ % TABLES_KEPT];
    if (is_used && is_open(table))
        fd_close(&table->fd);
    *table = (Table){.name = *name, .fd = -1, .failed_at_ms = fd < 0 ? now_ms() : 0};
    if (fd >= 0 && file_identity_read(fd, &table->identity) == 0)
        table->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

int fetch_table(const char *name, FetchUrgency urgency, Error *error) {
    int fd = fetch_open_kept_table(name);
    if (fd == -ENOENT)
        return error_set(error, ERROR_NO_SUCH_EXPORT, "See the earlier message.",
                         "%s could not be fetched a moment ago", name);
    if (fd >= 0)
        return fd;
    FileName wanted;
    FdList files = {0};
    snprintf(wanted.text, sizeof wanted.text, "%s", name);
    int r = fetch_files(&wanted, 1, urgency, &files, error);
    fetch_keep_table(&wanted, r < 0 ? -1 : files.fds[0]);
    return r < 0 ? r : files.fds[0];
}

bool fetch_has_table(const char *name) {
    HOLD(mutex);
    const Table *table = find_table(name);
    return table && table->failed_at_ms == 0;
}

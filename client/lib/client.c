#include "client/lib/client.h"

#include "client/core/locate.h"
#include "config.h"

const char *gdrclient_version(void) {
    return GDRD_VERSION;
}

/* A child may close all its descriptors after it has connected, too. Only a child is checked for
 * that, which spares other processes a system call for each request. */
bool client_can_use(const gdrclient *client, const Connection *connection) {
    if (connection_is_inherited(connection))
        return false;
    return connection->pid == client->pid || connection_has_its_socket(connection);
}

static Connection *take_idle(gdrclient *client) {
    Connection *connection = atomic_exchange(&client->idle, NULL);
    if (connection && !client_can_use(client, connection))
        connection_free(MOVE(connection));
    return connection;
}

static void put_back(gdrclient *client, Connection *connection) {
    Connection *none = NULL;
    if (connection->is_broken || !atomic_compare_exchange_strong(&client->idle, &none, connection))
        connection_free(connection);
}

void client_notify(gdrclient *client, Writer *request) {
    writer_end_message(request);
    Connection *connection = take_idle(client);
    if (!connection)
        return;
    connection_notify(connection, request);
    put_back(client, connection);
}

Operation operation_begin(gdrclient *client, const gdrclient_options *options) {
    options = options_or_defaults(options);
    uint64_t deadline_ms = options->deadline_ms > 0 ? options->deadline_ms : client->deadline_ms;
    Operation operation = {.client = client, .deadline = deadline_start(deadline_ms)};
    deadline_set_check(&operation.deadline, options->cancel_check, options->cancel_context);
    return operation;
}

void operation_begin_request(const Operation *operation, Writer *request, const char *method) {
    request_begin_with_key(request, method, &operation->client->key);
}

void operation_release_connection(Operation *operation) {
    if (operation->connection)
        put_back(operation->client, MOVE(operation->connection));
}

static int reconnect(Operation *operation, Error *error) {
    int socket = -1;
    int r = daemon_reconnect(SOCKET_WORKLOAD, text_string(&operation->client->socket_path),
                             &operation->deadline, &socket, error);
    if (r < 0)
        return r;
    return connection_new(socket, &operation->connection, error);
}

int operation_connect(Operation *operation, Error *error) {
    if (!operation->connection)
        operation->connection = take_idle(operation->client);
    return operation->connection ? 0 : reconnect(operation, error);
}

static int send_once(Operation *operation, const Writer *request, const FdList *fds,
                     uint64_t wait_ms, Message *ret, Error *error) {
    int r = operation_connect(operation, error);
    if (r < 0)
        return r;
    connection_set_spin(operation->connection, operation->spin_us);
    return connection_call(operation->connection, request, fds, wait_ms, &operation->deadline, ret,
                           error);
}

int operation_exchange(Operation *operation, Writer *request, const FdList *fds, uint64_t wait_ms,
                       Message *ret, Error *error) {
    writer_end_message(request);
    return send_once(operation, request, fds, wait_ms, ret, error);
}

bool operation_should_retry(Operation *operation, int *result, unsigned *tries, Error *error) {
    operation_release_connection(operation);
    if (*result >= 0 || error->code != ERROR_DAEMON_LOST || ++*tries > RETRIES_MAX)
        return false;
    Error problem;
    int r = reconnect(operation, &problem);
    if (r >= 0)
        return true;
    /* A gdrd that stays away is reported as lost, since it may have acted on the request. */
    if (problem.code != ERROR_NO_DAEMON) {
        *error = problem;
        *result = r;
    }
    return false;
}

int operation_call(Operation *operation, Writer *request, Message *ret, Error *error) {
    writer_end_message(request);
    unsigned tries = 0;
    int r;
    do
        r = send_once(operation, request, NULL, WAIT_NOT, ret, error);
    while (operation_should_retry(operation, &r, &tries, error));
    return r;
}

int error_add_doubt(int result, const char *doubt, Error *error) {
    if (result < 0 && (error->code == ERROR_DAEMON_SILENT || error->code == ERROR_DAEMON_LOST ||
                       error->code == ERROR_INTERRUPTED))
        error_reformat(error, error->code, error->remedy, "%s; %s", error->message, doubt);
    return result;
}

static void client_close_indirect(gdrclient **client) {
    gdrclient_close(*client);
}

static int client_new(const gdrclient_options *options, gdrclient **ret, Error *error) {
    AUTO(client_close_indirect) gdrclient *client = calloc(1, sizeof *client);
    if (!client)
        return error_set_no_memory(error);
    int r = options_load_key(options, &client->key, error);
    if (r < 0)
        return r;
    client->pid = getpid();
    client->deadline_ms = options->deadline_ms;
    if (client->deadline_ms == 0) {
        r = deadline_load_from_environment(&client->deadline_ms, error);
        if (r < 0)
            return r;
    }
    Deadline deadline = operation_begin(client, options).deadline;
    if (options->timeout_ms > 0)
        deadline.wait_ends_at = now_ms() + (uint64_t)options->timeout_ms;
    int socket = -1;
    r = daemon_connect(SOCKET_WORKLOAD, options->socket_path, &deadline, &client->socket_path,
                       &socket, error);
    if (r < 0)
        return r;
    Connection *connection = NULL;
    r = connection_new(socket, &connection, error);
    if (r < 0)
        return r;
    atomic_init(&client->idle, connection);
    if (client->socket_path.failed)
        return error_set_no_memory(error);
    *ret = MOVE(client);
    return 0;
}

int gdrclient_open(const gdrclient_options *options, gdrclient **ret, gdrclient_error **ret_error) {
    if (!ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    int r = client_new(options_or_defaults(options), ret, &error);
    return error_deliver(r, &error, ret_error);
}

void gdrclient_close(gdrclient *client) {
    if (!client)
        return;
    connection_free(atomic_load(&client->idle));
    hold_table_unref(client->hold_table);
    key_erase(&client->key);
    text_release(&client->socket_path);
    free(client);
}

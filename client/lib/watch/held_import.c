#include "client/lib/watch/held_import.h"

#include "client/lib/waiting.h"
#include "proto/io.gdrd.broker.h"

static bool is_unreachable(const Error *error) {
    return error->code == ERROR_NO_DAEMON || error->code == ERROR_DAEMON_LOST ||
           error->code == ERROR_DAEMON_SILENT || error->code == ERROR_INTERRUPTED;
}

static int add_reader(Operation *operation, Hold *hold, Error *error) {
    int r = operation_connect(operation, error);
    if (r < 0 || operation->connection->knows_no_readers)
        return r;
    AUTO_WRITER request = {0};
    AUTO_MESSAGE reply = {0};
    writer_begin_call(&request, METHOD_BROKER_ADD_READER, false);
    writer_uint(&request, FIELD_OWN_PID, (uint64_t)getpid());
    r = operation_exchange(operation, &request, NULL, WAIT_NOT, &reply, error);
    operation->connection->knows_no_readers = r < 0 && error->code == ERROR_UNKNOWN_METHOD;
    if (r < 0)
        return r;
    gdrclient *client = operation->client;
    return hold_take_in_new_table(hold, text_string(&client->socket_path), &client->hold_table,
                                  &reply, error);
}

/* It leaves `hold` empty, and still succeeds, if the import should go without one. */
static int find_hold(Operation *operation, uint64_t wait_ends_at, Hold *hold, Error *error) {
    gdrclient *client = operation->client;
    if (hold_take(hold, text_string(&client->socket_path), &client->hold_table))
        return 0;
    operation->deadline.wait_ends_at = wait_ends_at;
    unsigned tries = 0;
    int r;
    do
        r = add_reader(operation, hold, error);
    while (operation_should_retry(operation, &r, &tries, error));
    operation->deadline.wait_ends_at = 0;
    return r < 0 && is_unreachable(error) ? r : 0;
}

/* gdrd refuses a table that it has lost in a restart. 0.1.0 refuses the parameter itself. */
static bool is_table_unknown(const Error *error) {
    return error->code == ERROR_INVALID_ARGUMENT &&
           string_equal(error->parameter, FIELD_READER.name);
}

int operation_import_with_hold(Operation *operation, Writer *request, int64_t timeout_ms,
                               Hold *hold, Message *ret, Error *error) {
    uint64_t wait_ends_at = timeout_ms > 0 ? now_ms() + (uint64_t)timeout_ms : 0;
    size_t length = request->text.length;
    for (unsigned tries = 0;; tries++) {
        int r = find_hold(operation, wait_ends_at, hold, error);
        if (r < 0)
            return r;
        if (hold->table) {
            writer_uint(request, FIELD_READER, hold_reader_id(hold));
            writer_uint(request, FIELD_TICKET, hold->ticket);
        }
        if (wait_ends_at > 0)
            timeout_ms = (int64_t)u64_max(wait_ends_at - u64_min(now_ms(), wait_ends_at), 1);
        uint64_t sent = now_ms();
        r = operation_call_waiting(operation, request, timeout_ms, ret, error);
        if (now_ms() - sent > LASTING_WAIT_MS)
            tries = 0;
        if (r >= 0 || !hold->table || !is_table_unknown(error) || tries == RETRIES_MAX)
            return r;
        hold_abandon_table(hold);
        text_truncate(&request->text, length);
    }
}

#include "daemon/server/scanner.h"

#include <malloc.h>
#include <stdio.h>

#include "common/log.h"
#include "daemon/facts/snapshot_json.h"
#include "daemon/probe/protocol.h"
#include "proto/error_reply.h"

/* For reading files, on top of the time that the drivers get. */
#define FILES_DEADLINE_MS 10000

static void view_free(NodeView *view) {
    if (!view)
        return;
    diagnosis_release(&view->diagnosis);
    assignment_release(&view->assignment);
    node_facts_release(&view->facts);
    snapshot_release(&view->snapshot);
    free(view);
}

static void adopt_incoming(Scanner *scanner) {
    NodeView *view = MOVE(scanner->incoming);
    node_facts_read(&view->facts, &view->snapshot);
    assignment_make(&view->assignment, &view->facts);
    diagnosis_make(&view->diagnosis, &view->facts, &view->assignment);
    view_free(scanner->view);
    scanner->view = view;
    malloc_trim(0);
    log_line(LOG_LEVEL_INFO, "the node has %zu GPU%s and %zu RDMA device%s", view->facts.gpu_count,
             plural(view->facts.gpu_count), view->facts.nic_count, plural(view->facts.nic_count));
}

static void wake_waiters(Scanner *scanner, uint64_t up_to, const Error *failure) {
    for (ScanWaiter *waiter = LIST_FIRST(&scanner->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, link);
        if (waiter->scan_number <= up_to) {
            scan_waiter_cancel(waiter);
            waiter->done(waiter, failure);
        }
    }
}

static void finish_scan(Scanner *scanner, const Error *failure) {
    helper_free(MOVE(scanner->probe));
    if (failure) {
        log_line(LOG_LEVEL_WARNING, "%s", failure->message);
        view_free(MOVE(scanner->incoming));
    } else {
        adopt_incoming(scanner);
    }
    wake_waiters(scanner, scanner->scan_number, failure);
    Error error;
    if (!LIST_EMPTY(&scanner->waiters) && scanner_start(scanner, &error) < 0)
        wake_waiters(scanner, UINT64_MAX, &error);
}

static void on_message(void *context, const json_object *message, const char *problem) {
    Scanner *scanner = context;
    Error error;
    if (error_reply_read(message, &error) < 0) {
        error.code = ERROR_SCAN_FAILED;
        finish_scan(scanner, &error);
    } else if (field_is(message, "stage", PROBE_STAGE_FILES)) {
        scanner->incoming_is_usable = true;
    } else if (field_is(message, "stage", PROBE_STAGE_END)) {
        finish_scan(scanner, NULL);
    } else if (message) {
        /* An entry that does not fit is left out, which makes its fact unknown. */
        (void)snapshot_add_json(&scanner->incoming->snapshot, message);
    } else if (scanner->incoming_is_usable) {
        log_line(LOG_LEVEL_WARNING, "the probe %s, so some facts are unknown", problem);
        finish_scan(scanner, NULL);
    } else {
        error_format(&error, ERROR_SCAN_FAILED,
                     "Look in gdrd's log (journalctl -u 'gdrd*') and in dmesg, then ask again.",
                     "cannot scan the node: the probe %s", problem);
        finish_scan(scanner, &error);
    }
}

static int start_probe(Scanner *scanner, Error *error) {
    const ScanSettings *settings = &scanner->settings;
    if (settings->probe_socket)
        return helper_connect(scanner->loop, settings->probe_socket, on_message, scanner,
                              &scanner->probe, error);
    char timeout[16];
    snprintf(timeout, sizeof timeout, "%u", settings->timeout_s);
    const char *arguments[] = {PROBE_PROGRAM,  "--timeout",
                               timeout,        settings->root ? "--root" : NULL,
                               settings->root, NULL};
    return helper_spawn(scanner->loop, arguments, on_message, scanner, &scanner->probe, error);
}

int scanner_start(Scanner *scanner, Error *error) {
    if (scanner->probe)
        return 0;
    AUTO_FREE NodeView *view = calloc(1, sizeof *view);
    if (!view)
        return error_set_no_memory(error);
    if (start_probe(scanner, error) < 0)
        return error_set(error, ERROR_SCAN_FAILED, error->remedy, "cannot scan the node: %s",
                         error->message);
    snapshot_init(&view->snapshot);
    scanner->incoming = MOVE(view);
    scanner->incoming_is_usable = false;
    scanner->scan_number++;
    helper_set_deadline(scanner->probe,
                        UINT64_C(1000) * scanner->settings.timeout_s + FILES_DEADLINE_MS);
    return 0;
}

int scanner_wait(Scanner *scanner, ScanWaiter *waiter, bool fresh, Error *error) {
    waiter->scan_number = scanner->scan_number + (fresh || !scanner->probe ? 1 : 0);
    int r = scanner_start(scanner, error);
    if (r == 0)
        LIST_INSERT_HEAD(&scanner->waiters, waiter, link);
    return r;
}

void scan_waiter_cancel(ScanWaiter *waiter) {
    LIST_REMOVE(waiter, link);
}

void scanner_release(Scanner *scanner) {
    helper_free(MOVE(scanner->probe));
    view_free(MOVE(scanner->incoming));
    view_free(MOVE(scanner->view));
}

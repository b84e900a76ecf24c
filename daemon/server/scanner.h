/* Runs the probe, and keeps what follows from its last snapshot. */
#pragma once

#include <sys/queue.h>

#include "daemon/broker/helper.h"
#include "daemon/doctor/diagnosis.h"

/* Each part points into those before it. */
typedef struct {
    Snapshot snapshot;
    NodeFacts facts;
    Assignment assignment;
    Diagnosis diagnosis;
} NodeView;

typedef struct ScanWaiter ScanWaiter;
struct ScanWaiter {
    void (*done)(ScanWaiter *waiter, const Error *failure);
    uint64_t scan_number;
    LIST_ENTRY(ScanWaiter) link;
};

typedef struct {
    const char *root;         /* a saved snapshot to read in place of the host, or NULL */
    const char *probe_socket; /* where systemd runs the probe, or NULL */
    unsigned timeout_s;
} ScanSettings;

typedef struct {
    struct event_base *loop;
    ScanSettings settings;
    NodeView *view; /* NULL until a scan has succeeded */

    Helper *probe; /* NULL between scans */
    NodeView *incoming;
    bool incoming_is_usable;
    uint64_t scan_number;
    LIST_HEAD(, ScanWaiter) waiters;
} Scanner;

void scanner_release(Scanner *scanner);
/* Starts a scan unless one is under way. */
int scanner_start(Scanner *scanner, Error *error);
/* Waits for the scan under way or a new one; with `fresh`, for one that has not yet begun. */
int scanner_wait(Scanner *scanner, ScanWaiter *waiter, bool fresh, Error *error);
void scan_waiter_cancel(ScanWaiter *waiter);

/* What the daemon's methods work on. */
#pragma once

#include "daemon/broker/checkers.h"
#include "daemon/broker/registry.h"
#include "daemon/broker/space.h"
#include "daemon/server/scanner.h"

typedef struct Peer Peer;

typedef struct {
    struct event_base *loop;
    Scanner scanner;
    Registry registry;
    Checkers checkers;
    Copiers copiers;
    SpaceSalt salt;
    LIST_HEAD(, Peer) peers;
    size_t peer_count;
    bool ends_with_last_peer;
} Server;

/* The broker: the exports, and the worker processes that check and copy GPU memory. */
#pragma once

#include "daemon/broker/checkers.h"
#include "daemon/broker/copiers.h"
#include "daemon/broker/ipc_exporters.h"
#include "daemon/broker/registry.h"
#include "daemon/broker/relay.h"

typedef struct {
    Registry registry;
    IpcExporters ipc_exporters;
    WorkerPool checkers;
    WorkerPool copiers;
    Relay relay;
    bool allows_copies;
    bool allows_persistence;
} Broker;

static inline void broker_init(Broker *broker, struct event_base *loop, Quotas *quotas,
                               Store *store, GpuFinder gpu_finder) {
    registry_init(&broker->registry, loop, quotas, store);
    ipc_exporters_init(&broker->ipc_exporters, loop);
    checkers_init(&broker->checkers, loop, gpu_finder);
    copiers_init(&broker->copiers, loop, gpu_finder);
    broker->relay = (Relay){.loop = loop, .quotas = quotas};
}

/* The workers go first, so that they are not asked to unmap the exports one by one. */
static inline void broker_release(Broker *broker) {
    worker_pool_release(&broker->checkers);
    worker_pool_release(&broker->copiers);
    relay_release(&broker->relay);
    ipc_exporters_release(&broker->ipc_exporters);
    registry_release(&broker->registry);
}

/* The compute fabric: the adapters that carry traffic between GPUs, as opposed to front-end,
 * storage and management adapters. Port state plays no part, so a fault moves nothing. */
#pragma once

#include "daemon/facts/node.h"

/* One of the two may be NULL: a software device has no PCI function, and a function that is unbound
 * or in another RDMA namespace has no RDMA device. */
typedef struct {
    const Nic *nic;
    const PciDevice *pci;
} Adapter;

typedef struct {
    Adapter *members;
    size_t count;
    LinkLayer layer;
} Fabric;

Fabric fabric_find(Arena *arena, const NodeFacts *node);
bool fabric_has_nic(const Fabric *fabric, const Nic *nic);
/* An adapter whose state is unknown counts as usable. */
bool adapter_is_usable(const Adapter *adapter);

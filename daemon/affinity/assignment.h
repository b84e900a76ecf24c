/* Which NICs each GPU should use. docs/architecture.md gives the rules. */
#pragma once

#include "daemon/affinity/fabric.h"
#include "daemon/affinity/path.h"

typedef struct {
    const Adapter **home; /* its share of the fabric, whatever state that is in */
    size_t home_count;
    const Nic **nics; /* those to use now */
    size_t nic_count;
    bool is_borrowing; /* no home NIC is usable, so `nics` holds another's */
} GpuShare;

typedef struct {
    Arena arena;
    Fabric fabric;
    GpuShare *shares; /* parallel to the node's GPUs */
} Assignment;

void assignment_make(Assignment *assignment, const NodeFacts *node);
void assignment_release(Assignment *assignment);
bool gpu_share_has_nic(const GpuShare *share, const Nic *nic);

/* The doctor: facts in, verdicts and findings out. */
#pragma once

#include "daemon/affinity/assignment.h"
#include "daemon/doctor/finding.h"
#include "daemon/doctor/pair.h"

/* Points into itself, so it must stay where it was made. */
typedef struct {
    Arena arena;
    const NodeFacts *node;
    const Assignment *assignment;
    Pair *pairs; /* for each GPU, every NIC */
    size_t pair_count;
    Findings findings;
} Diagnosis;

void diagnosis_make(Diagnosis *diagnosis, const NodeFacts *node, const Assignment *assignment);
void diagnosis_release(Diagnosis *diagnosis);
const Pair *diagnosis_pair(const Diagnosis *diagnosis, const Gpu *gpu, const Nic *nic);

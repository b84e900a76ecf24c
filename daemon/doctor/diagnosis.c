#include "daemon/doctor/diagnosis.h"

#include "daemon/doctor/rules.h"

static void judge_pairs(Diagnosis *diagnosis) {
    const NodeFacts *node = diagnosis->node;
    diagnosis->pairs = ARENA_NEW(&diagnosis->arena, Pair, node->gpu_count * node->nic_count);
    for (size_t i = 0; i < node->gpu_count; i++)
        FOR_EACH (nic, node->nics, node->nic_count) {
            Pair *pair = &diagnosis->pairs[diagnosis->pair_count++];
            *pair = pair_judge(node, &node->gpus[i], nic);
            pair->is_assigned = gpu_share_has_nic(&diagnosis->assignment->shares[i], nic);
        }
}

void diagnosis_make(Diagnosis *diagnosis, const NodeFacts *node, const Assignment *assignment) {
    *diagnosis = (Diagnosis){.node = node, .assignment = assignment};
    diagnosis->findings.arena = &diagnosis->arena;
    judge_pairs(diagnosis);
    rules_inventory(diagnosis);
    rules_methods(diagnosis);
    rules_acs(diagnosis);
    rules_ports(diagnosis);
    findings_sort(&diagnosis->findings);
}

void diagnosis_release(Diagnosis *diagnosis) {
    arena_release(&diagnosis->arena);
}

const Pair *diagnosis_pair(const Diagnosis *diagnosis, const Gpu *gpu, const Nic *nic) {
    const NodeFacts *node = diagnosis->node;
    size_t row = (size_t)(gpu - node->gpus);
    return &diagnosis->pairs[row * node->nic_count + (size_t)(nic - node->nics)];
}

Severity severity_if_gdr_matters(const Diagnosis *diagnosis, Severity severity) {
    const NodeFacts *node = diagnosis->node;
    FOR_EACH (gpu, node->gpus, node->gpu_count)
        if (node->nic_count > 0 && !gpu_is_passed_through(gpu))
            return severity;
    return SEVERITY_INFO;
}

void finding_add_pci(Finding *finding, const PciDevice *device) {
    finding_add_subject(finding, pci_address_format(device->address).text);
}

void finding_add_pair(Finding *finding, const Pair *pair) {
    finding_add_pci(finding, pair->gpu->pci);
    finding_add_subject(finding, pair->nic->name);
}

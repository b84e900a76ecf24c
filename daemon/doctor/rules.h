/* The doctor's rules, one file for each kind of fault. */
#pragma once

#include "daemon/doctor/diagnosis.h"

void rules_inventory(Diagnosis *diagnosis);
void rules_methods(Diagnosis *diagnosis);
void rules_acs(Diagnosis *diagnosis);
void rules_ports(Diagnosis *diagnosis);

/* `severity` on a node that has both a GPU and an RDMA device; elsewhere nothing is at stake. */
Severity severity_if_gdr_matters(const Diagnosis *diagnosis, Severity severity);
void finding_add_pci(Finding *finding, const PciDevice *device);
void finding_add_pair(Finding *finding, const Pair *pair);

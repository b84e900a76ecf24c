/* What an export costs its publisher's workload. */
#pragma once

#include "daemon/broker/registry.h"

/* Counts as if `replaced`, which may be NULL, had gone already. */
int export_charge(Registry *registry, Export *export, Export *replaced, Error *error);
int export_charge_regardless(Registry *registry, Export *export, Error *error);

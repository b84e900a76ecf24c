/* The steps of node_facts_read(), in their order. `probes` is probes.json, or NULL. */
#pragma once

#include "daemon/facts/node.h"
#include "proto/fields.h"

json_object *probes_read(NodeFacts *node, const Entry *root);
void host_facts_read(NodeFacts *node, const Entry *root);
void driver_facts_read(NodeFacts *node, const Entry *root, const json_object *probes);
void pci_facts_read(NodeFacts *node, const Entry *root);
void gpu_facts_read(NodeFacts *node, const Entry *root, const json_object *probes);
void nic_facts_read(NodeFacts *node, const Entry *root, const json_object *probes);
void topology_file_read(NodeFacts *node, const Entry *root);

/* Returns the device at `address`, of which nothing is known if it is new. */
PciDevice *node_add_pci(NodeFacts *node, PciAddress address);
/* The device whose sysfs folder is `entry` or, failing that, the nearest above it. */
PciDevice *node_add_pci_above(NodeFacts *node, const Entry *entry);

Truth probe_truth(const json_object *object, const char *key);
const char *probe_string(NodeFacts *node, const json_object *object, const char *key);

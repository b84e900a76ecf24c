# From snapshot to findings. Nothing here does I/O.
node_library = static_library(
  'node',
  files(
    'facts/driver.c',
    'facts/gpu.c',
    'facts/host.c',
    'facts/nic.c',
    'facts/node.c',
    'facts/pci.c',
    'facts/pci_config.c',
    'facts/probes.c',
    'facts/snapshot.c',
    'facts/snapshot_json.c',
    'facts/topology_file.c',
    'facts/values.c',
    'affinity/assignment.c',
    'affinity/fabric.c',
    'affinity/path.c',
    'doctor/acs.c',
    'doctor/diagnosis.c',
    'doctor/finding.c',
    'doctor/methods.c',
    'doctor/pair.c',
    'doctor/rules_acs.c',
    'doctor/rules_inventory.c',
    'doctor/rules_methods.c',
    'doctor/rules_ports.c',
  ),
  dependencies: [proto_dependency, expat],
)
node_dependency = declare_dependency(
  link_with: node_library,
  dependencies: [proto_dependency, expat],
)

broker_library = static_library(
  'broker',
  files(
    'broker/checkers.c',
    'broker/closer.c',
    'broker/descriptor.c',
    'broker/export.c',
    'broker/helper.c',
    'broker/identity.c',
    'broker/owner.c',
    'broker/registry.c',
    'broker/space.c',
    'broker/workload.c',
  ),
  dependencies: [proto_dependency, libevent, libmd, threads],
)
broker_dependency = declare_dependency(
  link_with: broker_library,
  dependencies: [proto_dependency, libevent, libmd, threads],
)

gdrd_sources = files(
  'server/admin_methods.c',
  'server/arguments.c',
  'server/broker_methods.c',
  'server/dispatch.c',
  'server/export_json.c',
  'server/import_method.c',
  'server/listener.c',
  'server/main.c',
  'server/node_json.c',
  'server/node_methods.c',
  'server/peer.c',
  'server/publish_method.c',
  'server/scan_call.c',
  'server/scanner.c',
) + [interface_texts]
gdrd_dependencies = [broker_dependency, node_dependency, libsystemd]

probe_sources = files(
  'probe/answers.c',
  'probe/collect.c',
  'probe/drivers.c',
  'probe/file_reader.c',
  'probe/main.c',
  'probe/probe_cuda.c',
  'probe/probe_nvml.c',
  'probe/probe_verbs.c',
)

checker_sources = files('broker/checker_main.c')

broker_needs = [store_dependency]
broker_library = static_library(
  'broker',
  files(
    'checkers.c',
    'copiers.c',
    'export.c',
    'export_index.c',
    'fd_checks.c',
    'ipc_exporters.c',
    'memory.c',
    'owner.c',
    'reader_record.c',
    'readers.c',
    'readership.c',
    'record.c',
    'registry.c',
    'relay.c',
    'worker_pool.c',
  ),
  dependencies: broker_needs,
)
broker_dependency = declare_dependency(link_with: broker_library, dependencies: broker_needs)

api_needs = [rpc_dependency, monitor_dependency, node_dependency]
api_library = static_library(
  'api',
  files(
    'admin_methods.c',
    'answer_cache.c',
    'broker_methods.c',
    'copy.c',
    'deferral.c',
    'export_json.c',
    'import.c',
    'interfaces.c',
    'join_relay.c',
    'ipc.c',
    'node_json.c',
    'node_methods.c',
    'publish.c',
    'questions.c',
    'readers.c',
    'service_methods.c',
    'session.c',
    'tree_json.c',
    'view_methods.c',
    'watch.c',
    'workloads.c',
  ),
  dependencies: api_needs,
)
api_dependency = declare_dependency(link_with: api_library, dependencies: api_needs)

nccl_plugin_map = meson.current_source_dir() / 'plugin.map'
nccl_plugin = shared_library(
  'nccl-net-gdrd',
  files('endpoint.c', 'log.c', 'memory.c', 'session.c', 'silence.c', 'tables.c'),
  dependencies: [core_dependency, threads],
  # NCCL unloads a plugin after its last communicator, also one that failed and still has a session.
  link_args: ['-Wl,--version-script=' + nccl_plugin_map, '-Wl,-z,nodelete'],
  link_depends: nccl_plugin_map,
  install: true,
  install_dir: library_folder,
)

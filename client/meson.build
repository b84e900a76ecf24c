client_objects = static_library(
  'client',
  files(
    'lib/access.c',
    'lib/alloc.c',
    'lib/buffer.c',
    'lib/check.c',
    'lib/chunk_sender.c',
    'lib/client.c',
    'lib/connection.c',
    'lib/copy.c',
    'lib/devices.c',
    'lib/dlpack.c',
    'lib/dmabuf.c',
    'lib/errors.c',
    'lib/export_list.c',
    'lib/fabric_descriptor.c',
    'lib/gpu_list.c',
    'lib/gpu_memory.c',
    'lib/host_memory.c',
    'lib/import.c',
    'lib/key.c',
    'lib/locate.c',
    'lib/lookup.c',
    'lib/nic_list.c',
    'lib/options.c',
    'lib/publish.c',
    'lib/register.c',
    'lib/route.c',
    'lib/synchronize.c',
    'lib/view.c',
    'lib/view_nics.c',
    'lib/wrap.c',
  ),
  dependencies: [proto_dependency, threads, verbs_headers],
  pic: true,
)
client_internals = declare_dependency(
  link_with: client_objects,
  dependencies: [proto_dependency, threads, verbs_headers],
)

libgdrclient_version = '1.0.0'
symbol_map = meson.current_source_dir() / 'lib' / 'gdrclient.map'
libgdrclient = shared_library(
  'gdrclient',
  link_whole: client_objects,
  dependencies: [proto_dependency, threads],
  link_args: '-Wl,--version-script=' + symbol_map,
  link_depends: symbol_map,
  version: libgdrclient_version,
  install: true,
)
gdrclient = declare_dependency(link_with: libgdrclient, include_directories: 'lib')
install_headers('lib/gdrclient.h')

# Not made from the target, which would list what is linked in and hidden as a requirement.
import('pkgconfig').generate(
  name: 'gdrclient',
  description: 'Share GPU memory through gdrd, and ask which NICs a GPU should use',
  libraries: ['-L${libdir}', '-lgdrclient'],
)

examples = []
foreach name : ['publisher', 'importer']
  examples += executable('example-' + name, 'examples' / name + '.c', dependencies: gdrclient)
endforeach

gdrctl_sources = files(
  'gdrctl/diff_command.c',
  'gdrctl/explain_command.c',
  'gdrctl/fact_sheet.c',
  'gdrctl/fail_on.c',
  'gdrctl/grammar.c',
  'gdrctl/help.c',
  'gdrctl/isolated.c',
  'gdrctl/library_session.c',
  'gdrctl/log_digest.c',
  'gdrctl/log_host.c',
  'gdrctl/log_lines.c',
  'gdrctl/log_patterns.c',
  'gdrctl/loopback.c',
  'gdrctl/main.c',
  'gdrctl/node_commands.c',
  'gdrctl/operator_commands.c',
  'gdrctl/output.c',
  'gdrctl/own_view.c',
  'gdrctl/rdma_trial.c',
  'gdrctl/report_devices.c',
  'gdrctl/report_exports.c',
  'gdrctl/report_findings.c',
  'gdrctl/report_pairs.c',
  'gdrctl/route_command.c',
  'gdrctl/session.c',
  'gdrctl/settings_commands.c',
  'gdrctl/share_trial.c',
  'gdrctl/snapshot_command.c',
  'gdrctl/space_commands.c',
  'gdrctl/table.c',
  'gdrctl/transfer_commands.c',
  'gdrctl/verify_command.c',
  'gdrctl/verify_share.c',
  'gdrctl/watch_command.c',
)
install_data(
  'gdrctl/completion.bash',
  rename: 'gdrctl', install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)

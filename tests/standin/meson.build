# The stand-in drivers are never installed. Like real drivers they are built without sanitizers, so
# that Python can load them too.
standin_base = files(
  '../../common/errno_name.c', '../../common/hex.c', '../../common/io.c', '../../common/number.c',
  '../../common/text.c', '../../common/utf8.c', '../../proto/types/gpu_uuid.c',
  '../../proto/types/pci_address.c', 'machine.c',
)
standin_sources = {
  'cuda': files(
    'cuda_allocations.c', 'cuda_copies.c', 'cuda_devices.c', 'cuda_entry_points.c', 'cuda_fabric.c',
    'cuda_ipc_events.c', 'cuda_ipc_memory.c', 'cuda_kernels.c', 'cuda_mappings.c', 'cuda_streams.c',
  ),
  'nvidia-ml': files('nvml.c'),
  'ibverbs': files('verbs.c', 'verbs_transfers.c'),
  'mlx5': files('mlx5.c'),
}
standin_link_args = {
  'ibverbs': '-Wl,--version-script=' + meson.current_source_dir() / 'verbs.map',
}
standins = []
foreach name, sources : standin_sources
  standins += shared_library(
    name, sources, standin_base,
    dependencies: [top, dl, cc.find_library('rt'), threads, verbs_headers],
    c_args: '-fno-sanitize=all',
    link_args: ['-fno-sanitize=all', '-Wl,-Bsymbolic', standin_link_args.get(name, [])],
    # libmlx5 calls into libibverbs, which has just been made.
    link_with: name == 'mlx5' ? standins[-1] : [],
    soversion: '1',
  )
endforeach

# This stands in for NCCL. It loads gdrd's plugin, so it has the same sanitizers.
standins += [
  nccl_plugin,
  executable('nccl-agent', 'nccl_agent.c', dependencies: [driver_dependency, proto_dependency]),
]

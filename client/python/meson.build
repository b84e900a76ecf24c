# This is read only when pip builds the whole repository. The pyproject.toml in this folder builds
# the Python package alone, with no compiler and no library.
python = import('python').find_installation()
python_package_folder = python.get_install_dir(pure: true) / 'gdrclient'

install_data(
  'gdrclient/__init__.py',
  'gdrclient/__main__.py',
  'gdrclient/_abi.py',
  'gdrclient/_capsules.py',
  'gdrclient/_library.py',
  'gdrclient/_load_lock.py',
  'gdrclient/_pickling.py',
  'gdrclient/_skeleton.py',
  'gdrclient/_waiting.py',
  'gdrclient/buffer.py',
  'gdrclient/channel.py',
  'gdrclient/checkpoints.py',
  'gdrclient/client.py',
  'gdrclient/dtypes.py',
  'gdrclient/index.py',
  'gdrclient/listings.py',
  'gdrclient/loading.py',
  'gdrclient/model_files.py',
  'gdrclient/py.typed',
  'gdrclient/rdma.py',
  'gdrclient/runs.py',
  'gdrclient/shards.py',
  'gdrclient/watch.py',
  'gdrclient/transfers.py',
  'gdrclient/transformers.py',
  install_dir: python_package_folder,
)
install_data(
  'gdrclient/torch/__init__.py',
  'gdrclient/torch/channel.py',
  'gdrclient/torch/dtensors.py',
  'gdrclient/torch/holders.py',
  'gdrclient/torch/packing.py',
  'gdrclient/torch/processes.py',
  'gdrclient/torch/receiver.py',
  'gdrclient/torch/resharding.py',
  'gdrclient/torch/sender.py',
  'gdrclient/torch/sharing.py',
  'gdrclient/torch/slots.py',
  'gdrclient/torch/state.py',
  install_dir: python_package_folder / 'torch',
)

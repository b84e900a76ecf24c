data_folder = get_option('datadir') / 'gdrd'
install_data(
  'slurm/epilog', 'slurm/health-check', 'slurm/task-prolog',
  install_dir: data_folder / 'slurm', install_mode: 'rwxr-xr-x',
)
install_data('slurm/enroot.fstab', install_dir: data_folder / 'slurm')
install_data('prometheus/alerts.yaml', install_dir: data_folder / 'prometheus')
install_data('grafana/dashboard.json', install_dir: data_folder / 'grafana')

# This build needs the glibc of the machine that made it, and so cannot go into older images.
bundle = get_option('bundle')
if bundle != ''
  portable_folder = get_option('prefix') / 'lib' / 'gdrd' / 'portable'
  install_data(bundle / 'bin/gdrctl', install_dir: portable_folder / 'bin', install_mode: 'rwxr-xr-x')
  install_data(
    bundle / 'lib/libgdrclient.so.' + libgdrclient_version,
    rename: 'libgdrclient.so.1', install_dir: portable_folder / 'lib', install_mode: 'rw-r--r--',
  )
  install_data(
    bundle / 'lib/libgdrshare.so', bundle / 'lib/libnccl-net-gdrd.so',
    install_dir: portable_folder / 'lib', install_mode: 'rw-r--r--',
  )
  configure_file(
    input: 'cdi/gdrd.json.in', output: 'gdrd.json',
    configuration: {'portable_folder': portable_folder},
    install_dir: get_option('sysconfdir') / 'cdi',
  )
endif

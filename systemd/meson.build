unit_folder = get_option('unit_folder')

foreach unit : ['gdrd.service', 'gdrd-probe@.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'bin_folder': bin_folder, 'helper_folder': helper_folder},
    install_dir: unit_folder,
  )
endforeach
install_data('gdrd.socket', 'gdrd-admin.socket', 'gdrd-probe.socket', install_dir: unit_folder)
install_data('gdrd.sysusers', rename: 'gdrd.conf', install_dir: 'lib/sysusers.d')
install_data('gdrd.tmpfiles', rename: 'gdrd.conf', install_dir: 'lib/tmpfiles.d')
# Not as the configuration itself, which a second installation would overwrite.
install_data('gdrd.conf', install_dir: get_option('datadir') / 'gdrd')

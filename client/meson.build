subdir('core')
subdir('lib')
subdir('gdrctl')
subdir('preload')
subdir('nccl')

# The minor number follows the latest version node in gdrclient.map.
libgdrclient_version = '1.1.0'
if for_wheel
  subdir('python')
  # A wheel cannot hold symbolic links, so the file itself has the name that the package loads.
  library_placement = {'soversion': '1', 'install_dir': python_package_folder}
else
  library_placement = {'version': libgdrclient_version}
endif

symbol_map = meson.current_source_dir() / 'lib' / 'gdrclient.map'
libgdrclient = shared_library(
  'gdrclient',
  link_whole: client_library,
  dependencies: client_needs,
  # DLPack tensors point to their deleter in the library, so dlclose() must not unload it.
  link_args: ['-Wl,--version-script=' + symbol_map, '-Wl,-z,nodelete'],
  link_depends: symbol_map,
  install: true,
  kwargs: library_placement,
)
if for_wheel
  subdir_done()
endif

gdrclient = declare_dependency(link_with: libgdrclient, include_directories: 'lib/include')

install_headers('lib/include/gdrclient.h')
install_data(
  'gdrctl/completion.bash',
  rename: 'gdrctl', install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)

# Generating this from the target would name json-c as a requirement, though it is linked in.
import('pkgconfig').generate(
  name: 'gdrclient',
  description: 'Share GPU memory through gdrd, and ask which NICs a GPU should use',
  libraries: ['-L${libdir}', '-lgdrclient'],
)

examples = []
foreach name : ['publisher', 'importer']
  examples += executable('example-' + name, 'examples' / name + '.c', dependencies: gdrclient)
endforeach

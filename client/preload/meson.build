# Before glibc 2.34, shm_open() is in librt. The library defines that name itself and looks the next
# one up, so the linker would take librt for unneeded.
rt = declare_dependency(link_args: '-Wl,--push-state,--no-as-needed,-lrt,--pop-state')

preload_map = meson.current_source_dir() / 'gdrshare.map'
libgdrshare = shared_library(
  'gdrshare',
  files(
    'callers.c',
    'counters.c',
    'driver_hooks.c',
    'event_handles.c',
    'fetch.c',
    'guest.c',
    'libc_hooks.c',
    'memory_handles.c',
    'next.c',
    'offers.c',
    'read_ahead.c',
    'segment_exports.c',
    'segment_imports.c',
    'token.c',
  ),
  dependencies: [client_dependency, dl, rt, threads],
  # It starts a thread and hands out pointers to its functions, so dlclose() must not unload it.
  link_args: ['-Wl,--version-script=' + preload_map, '-Wl,-z,nodelete'],
  link_depends: preload_map,
  install: true,
  install_dir: library_folder,
)

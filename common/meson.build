common_library = static_library(
  'common',
  files(
    'arena.c',
    'cuda_driver.c',
    'errno_name.c',
    'error.c',
    'hex.c',
    'io.c',
    'log.c',
    'privilege.c',
    'program.c',
    'shared_library.c',
    'text.c',
  ),
  include_directories: top,
  dependencies: dl,
  pic: true,
)

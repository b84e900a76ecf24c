# This code never logs, starts a process or exits, so it is safe inside any process.
common_needs = [top]
common_library = static_library(
  'common',
  files(
    'errno_name.c',
    'error.c',
    'hex.c',
    'io.c',
    'number.c',
    'text.c',
    'thread.c',
    'utf8.c',
  ),
  dependencies: common_needs,
)
common_dependency = declare_dependency(link_with: common_library, dependencies: common_needs)

subdir('driver')
subdir('program')

# These log, start processes or exit, so no shared library may link them.
program_needs = [common_dependency, threads]
program_library = static_library(
  'program',
  files(
    'arena.c',
    'core_dumps.c',
    'log.c',
    'log_output.c',
    'privilege.c',
    'program.c',
    'string_set.c',
  ),
  dependencies: program_needs,
)
program_dependency = declare_dependency(link_with: program_library, dependencies: program_needs)

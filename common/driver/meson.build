driver_needs = [common_dependency, dl, threads, verbs_headers]
driver_library = static_library(
  'driver',
  files(
    'copy_trial.c',
    'cuda_driver.c',
    'shared_library.c',
    'verbs_driver.c',
  ),
  dependencies: driver_needs,
)
driver_dependency = declare_dependency(link_with: driver_library, dependencies: driver_needs)

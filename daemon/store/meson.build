store_needs = [tenant_dependency]
store_library = static_library(
  'store',
  files(
    'fd_bundle.c',
    'generations.c',
    'ledger.c',
    'notifier.c',
    'reader_ledger.c',
    'store.c',
  ),
  dependencies: store_needs,
)
store_dependency = declare_dependency(link_with: store_library, dependencies: store_needs)

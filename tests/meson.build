subdir('standin')

agent = executable(
  'agent', 'support/agent.c', 'support/pattern.c',
  dependencies: [gdrclient, proto_dependency],
)

cmocka = dependency('cmocka', required: false, include_type: 'system')
executable('library-as-guest', 'integration/library_as_guest.c', include_directories: top, dependencies: [gdrclient, cmocka, threads])

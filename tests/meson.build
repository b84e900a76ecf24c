subdir('standin')

agent = executable(
  'agent', 'support/agent.c', 'support/pattern.c',
  dependencies: [gdrclient, proto_dependency],
)

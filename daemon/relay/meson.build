relay_needs = [broker_dependency, worker_needs]
relay_link_source = files('link.c')
relay_sources = relay_link_source + files(
  '../workers/worker.c',
  'engine.c',
  'gdrd_connection.c',
  'gpus.c',
  'host_memory.c',
  'main.c',
  'rank.c',
  'regions.c',
  'requests.c',
)

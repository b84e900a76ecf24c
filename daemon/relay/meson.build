relay_needs = [broker_dependency, worker_needs]
relay_sources = files(
  '../workers/worker.c',
  'engine.c',
  'gdrd_connection.c',
  'gpus.c',
  'link.c',
  'main.c',
  'rank.c',
  'regions.c',
  'requests.c',
)

subdir('config')
subdir('node')
unit_tests += {
  'daemon/broker/test_registry_model.c': broker_dependency,
  'daemon/broker/test_readers_model.c': broker_dependency,
  'daemon/broker/test_fd_checks.c': broker_dependency,
  'daemon/loop/test_fair_queue.c': loop_dependency,
  'daemon/rpc/test_pacing.c': rpc_dependency,
  'daemon/tenant/test_quotas.c': tenant_dependency,
  'daemon/tenant/test_workload.c': tenant_dependency,
}

subdir('standin')

missing = find_program('support/missing')
cmocka = dependency('cmocka', required: false, include_type: 'system')
if not cmocka.found()
  test('all', missing, args: 'cmocka (libcmocka-dev)')
  subdir_done()
endif

subdir('unit')

agent_keys = custom_target(
  'agent_keys.h', input: 'support/agent.varlink', output: 'agent_keys.h',
  command: [generate, '@INPUT@', '@OUTPUT@'],
)

# The programs that the Python tests and the benchmarks run.
workloads = [
  executable('without-pidfd', 'support/without_pidfd.c'),
  shared_module(
    'failing-allocation', 'support/failing_allocation.c',
    c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all',
  ),
  executable(
    'agent', 'support/agent.c', 'support/agent_channel.c',
    'support/agent_memory.c', 'support/agent_rdma.c',
    'support/agent_remap.c', 'support/agent_routes.c', 'support/agent_soak.c', 'support/pattern.c',
    agent_keys, '../client/gdrctl/verify/loopback.c',
    dependencies: [gdrclient, driver_dependency, proto_dependency],
  ),
  executable(
    'bench-calls', 'bench/bare_server.c', 'bench/calls.c',
    dependencies: [client_dependency, server_dependency],
  ),
  executable('bench-handover', 'bench/handover.c', dependencies: client_dependency),
  executable(
    'staged-copy', 'gpu/staged_copy.c', '../daemon/workers/transfer.c',
    dependencies: worker_needs,
  ),
  executable('round-trip', 'integration/round_trip.c', dependencies: gdrclient),
  executable(
    'library-as-guest', 'integration/library_as_guest.c',
    dependencies: [top, gdrclient, cmocka, threads],
  ),
]

torch_allocator = shared_library('c10_cuda', 'support/torch_allocator.c', dependencies: top)
ipc_agent = {
  'sources': 'support/ipc_agent.c',
  'dependencies': [driver_dependency, rt, threads],
  'link_with': torch_allocator,
}
workloads += [
  libgdrshare,
  shared_module(
    'c10_cuda-future', 'support/torch_allocator.c', c_args: '-DWITHOUT_SYSCALL', dependencies: top,
  ),
  executable('ipc-agent', kwargs: ipc_agent),
  # Naming the file keeps its folder out of the program, which must also find the real libcuda.
  executable(
    'ipc-agent-linked',
    c_args: '-DIS_LINKED', link_args: standins[0].full_path(), link_depends: standins[0],
    kwargs: ipc_agent,
  ),
  executable(
    'preload-as-guest', 'integration/preload_as_guest.c', dependencies: [top, cmocka, dl, rt],
  ),
  shared_module(
    'other-preload', 'integration/other_preload.c',
    dependencies: [top, dl], c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all',
  ),
]

suites = ['integration', 'gpu', 'compat']
if get_option('fuzz')
  suites += 'fuzz'
  foreach name : ['archive', 'calls', 'config', 'log', 'node', 'queue', 'record', 'words']
    workloads += executable(
      'fuzz-' + name, 'fuzz' / name + '.c', name == 'queue' ? relay_link_source : [],
      dependencies: [server_dependency, gdrctl_dependency], link_args: '-fsanitize=fuzzer',
    )
  endforeach
endif

# These are for 'meson test'. tests/run calls pytest itself, so that it can choose among the tests.
foreach suite : suites
  test(
    suite, find_program('support/pytest'),
    args: ['-q', '--tb=short', meson.current_source_dir() / suite],
    env: {
      'GDRD_TEST_BUILD': meson.project_build_root(),
      'GDRD_TEST_SANITIZED': get_option('b_sanitize') == 'none' ? '0' : '1',
      # Most tests wait more than they compute.
      'GDRD_TEST_WORKERS': '3',
      'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
    },
    depends: programs + examples + standins + workloads + man_pages,
    suite: suite,
    timeout: 3600,
  )
endforeach

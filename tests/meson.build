subdir('standin')

missing = find_program('support/missing')
cmocka = dependency('cmocka', required: false, include_type: 'system')
if not cmocka.found()
  test('all', missing, args: 'cmocka (libcmocka-dev)')
  subdir_done()
endif

foreach name : ['identifiers', 'registry_model', 'workload']
  program = executable(
    'test-' + name, 'unit/test_' + name + '.c',
    dependencies: [broker_dependency, cmocka],
  )
  test(name, program, suite: 'unit')
endforeach

nvidia_headers = ['-isystem', get_option('nvidia_headers')]
has_nvidia_headers = (
  cc.has_header_symbol('cuda.h', 'CU_MEM_HANDLE_TYPE_FABRIC', args: nvidia_headers)
  and cc.has_header_symbol('nvml.h', 'nvmlGpuFabricInfo_v2', args: nvidia_headers)
)
if has_nvidia_headers
  program = executable(
    'test-driver-abi', 'unit/test_driver_abi.c',
    c_args: nvidia_headers, include_directories: top, dependencies: cmocka,
  )
  test('driver-abi', program, suite: 'unit')
else
  test('driver-abi', missing, args: 'cuda.h and nvml.h 12.4+ (-Dnvidia_headers=DIR)', suite: 'unit')
endif

workloads = [
  executable('without-pidfd', 'support/without_pidfd.c'),
  executable(
    'agent', 'support/agent.c', 'support/agent_memory.c', 'support/agent_rdma.c',
    'support/agent_routes.c', 'support/agent_soak.c', 'support/pattern.c',
    '../client/gdrctl/loopback.c',
    dependencies: [gdrclient, proto_dependency, verbs_headers],
  ),
  executable(
    'bench-calls', 'bench/bare_server.c', 'bench/calls.c',
    dependencies: [client_internals, broker_dependency],
  ),
  executable(
    'staged-copy', 'gpu/staged_copy.c', '../daemon/workers/transfer.c',
    dependencies: proto_dependency,
  ),
  executable(
    'library-as-guest', 'integration/library_as_guest.c',
    include_directories: top, dependencies: [gdrclient, cmocka, threads],
  ),
]

suites = ['integration', 'gpu', 'compat']
if get_option('fuzz')
  suites += 'fuzz'
  extra_sources = {
    'calls': server_sources,
    'log': files(
      '../client/gdrctl/log_digest.c', '../client/gdrctl/log_host.c',
      '../client/gdrctl/log_lines.c', '../client/gdrctl/log_patterns.c',
    ),
  }
  foreach name : ['calls', 'config', 'log', 'node', 'record', 'words']
    workloads += executable(
      'fuzz-' + name, 'fuzz' / name + '.c', extra_sources.get(name, []),
      dependencies: gdrd_dependencies + client_internals, link_args: '-fsanitize=fuzzer',
    )
  endforeach
endif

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

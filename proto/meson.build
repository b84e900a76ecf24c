# Each interface that gdrd serves becomes a header of names and a table of its methods' parameters.
generate = find_program('generate.py')
generated_headers = []
interface_sources = []
foreach name : [
  'io.gdrd.admin', 'io.gdrd.broker', 'io.gdrd.common', 'io.gdrd.node', 'org.varlink.service',
]
  generated = custom_target(
    name, input: name + '.varlink', output: [name + '.h', name + '.c'],
    command: [generate, '@INPUT@', '@OUTPUT@'],
  )
  generated_headers += generated[0]
  interface_sources += generated[1]
endforeach
subdir('formats')

generate_findings = find_program('generate_findings.py')
finding_definitions = files('findings.ini', 'types/symptoms.h')
generated_headers += custom_target(
  'finding_list', input: finding_definitions, output: 'finding_list.h',
  command: [generate_findings, 'codes', '@OUTPUT@'],
)

proto_needs = [
  common_dependency,
  json_c.partial_dependency(compile_args: true, includes: true),
  declare_dependency(sources: generated_headers),
]
proto_library = static_library(
  'proto',
  files(
    'types/export_rules.c',
    'types/finding_codes.c',
    'types/gid.c',
    'types/gpu_uuid.c',
    'types/nccl_plugin.c',
    'types/pci_address.c',
    'types/xid.c',
    'varlink/error_reply.c',
    'varlink/fields.c',
    'varlink/interface.c',
    'varlink/parser.c',
    'varlink/socket_path.c',
    'varlink/stream.c',
    'varlink/writer.c',
  ),
  interface_sources,
  dependencies: proto_needs,
)
proto_dependency = declare_dependency(link_with: proto_library, dependencies: [proto_needs, json_c])
proto_for_clients = declare_dependency(
  link_with: proto_library, dependencies: [proto_needs, static_json_c],
)

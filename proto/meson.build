interface_texts = custom_target(
  'interface_texts.h',
  input: files(
    'io.gdrd.admin.varlink',
    'io.gdrd.broker.varlink',
    'io.gdrd.common.varlink',
    'io.gdrd.node.varlink',
    'org.varlink.service.varlink',
  ),
  output: 'interface_texts.h',
  command: [find_program('embed-interfaces'), '@INPUT@'],
  capture: true,
)

proto_library = static_library(
  'proto',
  files(
    'error_reply.c',
    'export_rules.c',
    'fields.c',
    'finding_codes.c',
    'gid.c',
    'gpu_uuid.c',
    'pci_address.c',
    'socket_path.c',
    'stream.c',
    'writer.c',
  ),
  include_directories: top,
  dependencies: json_c,
  pic: true,
)

proto_dependency = declare_dependency(
  link_with: [proto_library, common_library],
  include_directories: top,
  dependencies: [json_c, dl],
)

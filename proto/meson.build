protobuf_lite = dependency('protobuf-lite', include_type: 'system')
protoc = find_program('protoc')

message_sources = []
message_headers = []
foreach name : ['control', 'records']
  generated = custom_target(
    name + '-messages',
    input: name + '.proto',
    output: [name + '.pb.cc', name + '.pb.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', '@INPUT@'],
  )
  message_sources += generated[0]
  message_headers += generated[1]
endforeach

messages = declare_dependency(
  link_with: static_library(
    'messages',
    ['frames.cc', message_sources, message_headers],
    dependencies: [base, protobuf_lite],
    override_options: ['optimization=1'],
  ),
  sources: message_headers,
  dependencies: [base, protobuf_lite],
)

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

uses = [headers['proto'], headers['bootstrap-loader/freestanding'], base, protobuf_lite]
messages = declare_dependency(
  link_with: static_library(
    'messages',
    ['folders.cc', 'frames.cc', message_sources, message_headers],
    dependencies: uses,
    override_options: ['optimization=1'],
  ),
  sources: message_headers,
  compile_args: '-I' + meson.project_build_root(),  # for the generated headers
  dependencies: uses,
)

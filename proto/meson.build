protoc = find_program('protoc')

# Only this program, which runs during the build, uses the full protobuf runtime.
json_generator = executable(
  'json-generator',
  'json_generator.cc',
  dependencies: [boost, fmt, protobuf.as_system()],
  override_options: ['optimization=0'],
)

# NAME.proto gives NAME.pb.h. Those that omosctl prints also give NAME.json.h.
printed_protos = ['image_report', 'control', 'omosctl']
message_sources = []
message_headers = []
imports = []
foreach name : printed_protos + ['records']
  generated = custom_target(
    name + '-messages',
    input: name + '.proto',
    depend_files: imports,
    output: [name + '.pb.cc', name + '.pb.h', name + '.descriptors'],
    command: [
      protoc,
      '--proto_path=@CURRENT_SOURCE_DIR@',
      '--cpp_out=@OUTDIR@',
      '--descriptor_set_out=@OUTPUT2@',
      '--include_imports',
      '@INPUT@',
    ],
  )
  imports += name + '.proto'
  message_sources += generated[0]
  message_headers += generated[1]
  if name in printed_protos
    json = custom_target(
      name + '-json',
      input: generated[2],
      output: [name + '.json.cc', name + '.json.h'],
      command: [json_generator, '@INPUT@', '@OUTPUT@'],
    )
    message_sources += json[0]
    message_headers += json[1]
  endif
endforeach

uses = [headers['proto'], base, protobuf_lite]
messages = declare_dependency(
  link_with: static_library(
    'messages',
    ['folders.cc', 'frames.cc', 'launch_settings.cc', message_sources, message_headers],
    dependencies: uses,
    override_options: ['optimization=1'],
  ),
  sources: message_headers,
  compile_args: '-I' + meson.project_build_root(),  # for the generated headers
  dependencies: uses,
)

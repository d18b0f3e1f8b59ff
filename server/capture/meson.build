sources = files(
  'capture.cc',
  'difference.cc',
  'initial_stack.cc',
  'loader_calls.cc',
  'loader_run.cc',
  'module_file.cc',
  'resolver_watch.cc',
  'segments.cc',
  'sliding.cc',
  'split_link_maps.cc',
  'tracee.cc',
)
uses = [headers['server/capture'], server_arch, server_image]
server_capture = declare_dependency(
  link_with: static_library('capture', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

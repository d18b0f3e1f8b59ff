capture_sources = files(
  'capture.cc',
  'difference.cc',
  'loader_calls.cc',
  'loader_run.cc',
  'module_file.cc',
  'parted_maps.cc',
  'resolver_watch.cc',
  'scene.cc',
  'tracee.cc',
)
server_capture = declare_dependency(
  link_with: static_library('capture', capture_sources, dependencies: server_image),
  dependencies: server_image,
)

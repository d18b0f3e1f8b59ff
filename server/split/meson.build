split_sources = files(
  'analysis.cc',
  'code_references.cc',
  'dynamic_references.cc',
  'moved_view.cc',
  'recorded_references.cc',
  'shape.cc',
  'unwind_references.cc',
)
server_split = declare_dependency(
  link_with: static_library('split', split_sources, dependencies: server_x86_64),
  dependencies: server_x86_64,
)

sources = files(
  'blueprints.cc',
  'check.cc',
  'dump.cc',
  'export.cc',
  'graph.cc',
  'script_check.cc',
  'symbols.cc',
  'tools.cc',
)
uses = [headers['server/tools'], server_pipeline]
server_tools = declare_dependency(
  link_with: static_library('tools', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

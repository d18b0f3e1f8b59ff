server_tools = declare_dependency(
  link_with: static_library(
    'tools',
    files('reports.cc', 'script_check.cc', 'symbols.cc', 'tools.cc'),
    dependencies: [server_module, client_control],
  ),
  dependencies: server_module,
)

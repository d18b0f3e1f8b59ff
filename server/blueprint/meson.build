server_blueprint = declare_dependency(
  link_with: static_library(
    'blueprint',
    files('graph.cc', 'names.cc', 'operators.cc', 'reader.cc'),
    dependencies: base,
  ),
  dependencies: base,
)

sources = files('glob.cc', 'graph.cc', 'names.cc', 'node_maker.cc', 'operators.cc', 'reader.cc')
uses = [headers['server/blueprint'], headers['proto'], base]
server_blueprint = declare_dependency(
  link_with: static_library('blueprint', sources, dependencies: uses),
  dependencies: uses,
)

subdir('plugins')
subdir('views')
sources = files(
  'constrained_library.cc',
  'emitter.cc',
  'evaluator.cc',
  'lazy_library.cc',
  'library_links.cc',
  'loadable.cc',
  'multiplex.cc',
  'plugin_pass.cc',
  'plugin_view.cc',
  'program.cc',
  'stored_link.cc',
) + plugin_sources + view_sources
uses = [headers['server/emit'], server_eval]
server_emit = declare_dependency(
  link_with: static_library('emit', sources, cpp_pch: base_pch, dependencies: uses),
  dependencies: uses,
)

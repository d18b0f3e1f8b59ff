sources = files('image_editor.cc', 'module_tables.cc', 'pass_host.cc', 'pass_process.cc', 'plugins.cc')
uses = [pass_uses, pass_bind, pass_direct_calls, dependency('dl')]
pass_plugins = declare_dependency(
  link_with: static_library('plugins', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

install_headers('omos-pass.h')
pass_header = declare_dependency(include_directories: '.')

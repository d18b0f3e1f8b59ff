pass_uses = [headers['server/passes'], server_capture, server_emit]
subdir('identity')
subdir('bind')
subdir('skip_empty')
subdir('direct_calls')
subdir('split')
subdir('preinit')
subdir('plugins')

sources = files('fragile_modules.cc', 'passes.cc')
uses = [pass_identity, pass_bind, pass_skip_empty, pass_direct_calls, pass_split, pass_preinit, pass_plugins]
server_passes = declare_dependency(
  link_with: static_library('passes', sources, dependencies: uses),
  dependencies: uses,
)

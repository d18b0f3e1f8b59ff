pass_uses = [headers['server/passes'], server_capture, server_emit]
subdir('identity')
subdir('bind')
subdir('direct_calls')
subdir('split')
subdir('preinit')
subdir('plugins')

sources = files(
  'concatenate.cc',
  'fragile_modules.cc',
  'hugepages.cc',
  'pass_table.cc',
  'plan.cc',
  'share_code.cc',
  'share_relro.cc',
  'skip_empty.cc',
)
uses = [pass_identity, pass_bind, pass_direct_calls, pass_split, pass_preinit, pass_plugins]
server_passes = declare_dependency(
  link_with: static_library('passes', sources, dependencies: uses),
  dependencies: uses,
)

passes_sources = files(
  'addressed_code.cc',
  'call_sites.cc',
  'direct_calls.cc',
  'fragile_modules.cc',
  'passes.cc',
  'skip_empty.cc',
)
server_passes = declare_dependency(
  link_with: static_library(
    'passes',
    passes_sources,
    dependencies: [server_bind, server_runtime, server_x86_64],
  ),
  dependencies: server_image,
)

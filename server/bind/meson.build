bind_sources = files('bind.cc', 'lookup.cc', 'verify.cc')
server_bind = declare_dependency(
  link_with: static_library('bind', bind_sources, dependencies: [server_image, server_x86_64]),
  dependencies: server_image,
)

sources = files('address_space.cc', 'placer.cc', 'window.cc')
uses = [headers['server/place'], base]
server_place = declare_dependency(
  link_with: static_library('place', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

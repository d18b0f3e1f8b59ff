server_place = declare_dependency(
  link_with: static_library('place', 'address_space.cc', 'placer.cc', 'window.cc', dependencies: base),
  dependencies: base,
)

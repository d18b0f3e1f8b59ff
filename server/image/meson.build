sources = files('image.cc', 'layout.cc', 'pointers.cc', 'routines.cc')
uses = [headers['server/image'], headers['proto'], server_elf]
server_image = declare_dependency(
  link_with: static_library('image', sources, dependencies: uses),
  dependencies: uses,
)

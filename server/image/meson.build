server_image = declare_dependency(
  link_with: static_library('image', 'image.cc', 'routines.cc', dependencies: [base, server_elf]),
  dependencies: [base, server_elf],
)

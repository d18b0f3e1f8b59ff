x86_64_sources = files(
  'address_operands.cc',
  'branch_sites.cc',
  'branches.cc',
  'crt_routines.cc',
  'decoder.cc',
  'first_argument.cc',
)
server_x86_64 = declare_dependency(
  link_with: static_library('x86_64', x86_64_sources, dependencies: [server_elf, capstone]),
  dependencies: server_elf,
)

sources = files(
  'address_operands.cc',
  'branch_sites.cc',
  'branches.cc',
  'crt_routines.cc',
  'decoder.cc',
  'first_argument.cc',
)
uses = [headers['server/arch'], server_elf]
server_arch = declare_dependency(
  link_with: static_library('x86_64', sources, dependencies: [uses, capstone]),
  dependencies: uses,
)

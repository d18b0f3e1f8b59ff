arch_sources = files(
  'address_flow.cc',
  'assembly.cc',
  'branches.cc',
  'byte_search.cc',
  'constant_calls.cc',
  'decoder.cc',
  'detour.cc',
  'first_argument.cc',
  'operands.cc',
  'processor.cc',
  'registers.cc',
  'relocations.cc',
  'start_code.cc',
  'system_calls.cc',
)
arch_hook_entry = files('hook_entry.cc')  # freestanding, and linked into the hooks

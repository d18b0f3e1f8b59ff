arch_sources = files(
  'address_flow.cc',
  'assembly.cc',
  'branches.cc',
  'byte_search.cc',
  'constant_calls.cc',
  'decoder.cc',
  'detour.cc',
  'interpreter.cc',
  'interpreter_integers.cc',
  'interpreter_vectors.cc',
  'operands.cc',
  'operation.cc',
  'processor.cc',
  'registers.cc',
  'relocations.cc',
  'start_code.cc',
  'system_calls.cc',
)
arch_host_sources = files('host_processor.cc')
arch_hook_entry = files('hook_entry.cc')  # freestanding, and linked into the hooks

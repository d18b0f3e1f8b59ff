sources = files(
  'early_heap.cc',
  'early_process.cc',
  'file_calls.cc',
  'image_memory.cc',
  'initializers.cc',
  'preinit.cc',
  'reach.cc',
  'repairs.cc',
  'string_functions.cc',
)
uses = [pass_uses]
pass_preinit = declare_dependency(
  link_with: static_library('preinit', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

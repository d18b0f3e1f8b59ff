sources = files(
  'branch_sites.cc',
  'dynamic_symbols.cc',
  'eh_frame.cc',
  'elf_builder.cc',
  'elf_file.cc',
  'elf_module.cc',
  'encoders.cc',
  'functions.cc',
  'library_search.cc',
  'module_copy.cc',
  'sections.cc',
  'symbol_lookup.cc',
  'system_libraries.cc',
)
uses = [headers['server/elf'], arch_host]
# For those who decode no instructions, and so need no capstone.
elf_formats = declare_dependency(
  link_with: static_library('elf', sources, dependencies: uses),
  dependencies: uses,
)
server_elf = declare_dependency(dependencies: [elf_formats, server_arch])

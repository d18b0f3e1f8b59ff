elf_sources = files(
  'dynamic_symbols.cc',
  'elf_module.cc',
  'functions.cc',
  'library_search.cc',
  'sections.cc',
  'system_libraries.cc',
)
server_elf = declare_dependency(
  link_with: static_library('elf', elf_sources, dependencies: [base, lief]),
  dependencies: base,
)

sources = files(
  'dynamic_symbols.cc',
  'elf_file.cc',
  'elf_module.cc',
  'functions.cc',
  'library_search.cc',
  'sections.cc',
  'system_libraries.cc',
)
uses = [headers['server/elf'], base]
server_elf = declare_dependency(
  link_with: static_library('elf', sources, dependencies: uses),
  dependencies: uses,
)

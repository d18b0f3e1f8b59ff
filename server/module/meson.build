module_sources = files(
  'arguments.cc',
  'assembler.cc',
  'compiler.cc',
  'constrained_library.cc',
  'context.cc',
  'evaluator.cc',
  'generate.cc',
  'lazy_library.cc',
  'library_links.cc',
  'loadable.cc',
  'module.cc',
  'multiplex.cc',
  'pattern.cc',
  'program.cc',
  'records.cc',
  'resolver.cc',
  'stock_views.cc',
  'store.cc',
  'symbol_table.cc',
  'table_writer.cc',
  'unit.cc',
  'views.cc',
)
module_dependencies = [base, server_blueprint, server_elf, server_link, server_place, server_x86_64]
server_module = declare_dependency(
  link_with: static_library('module', module_sources, cpp_pch: base_pch, dependencies: [module_dependencies, re2]),
  dependencies: module_dependencies,
)

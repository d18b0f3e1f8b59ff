sources = files(
  'arguments.cc',
  'compiler.cc',
  'compiler_inputs.cc',
  'context.cc',
  'evaluator.cc',
  'generate.cc',
  'module.cc',
  'pattern.cc',
  'records.cc',
  'symbol_operators.cc',
  'unit.cc',
  'unit_store.cc',
)
uses = [headers['server/eval'], headers['server/emit'], cache, server_arch, server_blueprint, server_link, server_place]
server_eval = declare_dependency(
  link_with: static_library('eval', sources, cpp_pch: base_pch, dependencies: [uses, re2]),
  dependencies: uses,
)

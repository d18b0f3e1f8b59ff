sources = files(
  'arguments.cc',
  'compiler.cc',
  'compiler_command.cc',
  'compiler_inputs.cc',
  'context.cc',
  'generate.cc',
  'module.cc',
  'node_cache.cc',
  'node_evaluator.cc',
  'pattern.cc',
  'pkg_config.cc',
  'plugin_recipe.cc',
  'plugin_replay.cc',
  'plugin_slots.cc',
  'private_names.cc',
  'records.cc',
  'runtime_libraries.cc',
  'symbol_operators.cc',
  'unit.cc',
  'unit_store.cc',
)
uses = [headers['server/eval'], cache, server_arch, server_blueprint, server_link, server_place]
server_eval = declare_dependency(
  link_with: static_library('eval', sources, override_options: in_batches, dependencies: [uses, boost, re2]),
  dependencies: uses,
)

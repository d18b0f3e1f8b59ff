plugin_sources = files(
  'companion.cc',
  'expression.cc',
  'global_scope.cc',
  'graph_digest.cc',
  'name_automaton.cc',
  'plugin_edit.cc',
  'reach_table.cc',
)

eval_tests = executable(
  'eval-tests',
  'compilation_test.cc',
  'derivation_test.cc',
  'evaluator_test.cc',
  'name_automaton_test.cc',
  'plugin_reach_test.cc',
  dependencies: [catch2, re2, server_emit],
)
test('eval', eval_tests, timeout: 300)

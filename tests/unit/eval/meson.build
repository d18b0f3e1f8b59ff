eval_tests = executable('eval-tests', 'derivation_test.cc', 'evaluator_test.cc', dependencies: [catch2, server_emit])
test('eval', eval_tests, timeout: 300)

split_tests = executable('split-tests', 'split_test.cc', dependencies: [catch2, server_passes])
test('split', split_tests, timeout: 600)

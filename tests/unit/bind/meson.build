bind_tests = executable(
  'bind-tests',
  'bind_test.cc',
  'code_test.cc',
  'search_test.cc',
  dependencies: [catch2, server_passes],
)
test('bind', bind_tests, timeout: 600)

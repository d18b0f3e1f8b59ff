bind_tests = executable(
  'bind-tests',
  'bind_test.cc',
  'code_test.cc',
  dependencies: [catch2, server_bind, server_passes, server_x86_64],
)
test('bind', bind_tests, timeout: 600)

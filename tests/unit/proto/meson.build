test(
  'proto',
  executable(
    'proto-tests',
    'daemon_start_test.cc',
    'lexer_test.cc',
    'paths_test.cc',
    'process_test.cc', 'slot_patchers_test.cc',
    'variables_test.cc',
    dependencies: [catch2, freestanding, messages],
  ),
)

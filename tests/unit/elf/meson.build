elf_tests = executable(
  'elf-tests',
  'lookup_test.cc',
  'round_trip_test.cc',
  'unwind_test.cc',
  dependencies: [catch2, server_elf],
)
test('elf', elf_tests, timeout: 600)

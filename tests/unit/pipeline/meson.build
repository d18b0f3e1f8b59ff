pipeline_tests = executable(
  'pipeline-tests',
  'build_test.cc',
  'layout_test.cc',
  'table_test.cc',
  dependencies: [catch2, server_pipeline],
)
test('pipeline', pipeline_tests, timeout: 600)

test(
  'blueprint',
  executable('blueprint-tests', 'blueprint_test.cc', dependencies: [catch2, server_blueprint]),
  timeout: 300,
)

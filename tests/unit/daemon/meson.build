test('daemon', executable('daemon-tests', 'backoff_test.cc', backoff_source, dependencies: [catch2, cache]))

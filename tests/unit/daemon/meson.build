test('daemon', executable('daemon-tests', 'backoff_test.cc', dependencies: [catch2, server_daemon]))

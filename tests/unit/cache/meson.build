test('cache', executable('cache-tests', 'cache_test.cc', dependencies: [catch2, cache, daemon_config]), timeout: 300)

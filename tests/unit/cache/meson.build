test('cache', executable('cache-tests', 'cache_test.cc', dependencies: [catch2, cache, client_control]), timeout: 300)

sources = files(
  'backoff_test.cc',
  'builds_test.cc',
  'cache_manager_test.cc',
  'failures_test.cc',
  'freshness_test.cc',
  'lifetime_test.cc',
  'memory_cache_test.cc',
  'test_daemon.cc',
  'tiers_test.cc',
)
test('daemon', executable('daemon-tests', sources, dependencies: [catch2, server_daemon]))

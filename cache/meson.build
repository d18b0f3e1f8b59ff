cache_sources = files(
  'database.cc',
  'entry.cc',
  'freshness.cc',
  'index.cc',
  'locator.cc',
  'regions.cc',
  'store.cc',
)
cache = declare_dependency(
  link_with: static_library('cache', cache_sources, dependencies: [messages, sqlite]),
  dependencies: [messages, sqlite],
)

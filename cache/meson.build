cache_sources = files(
  'database.cc',
  'derived.cc',
  'entry.cc',
  'freshness.cc',
  'index.cc',
  'input_list.cc',
  'link_walker.cc',
  'location.cc',
  'regions.cc',
  'store.cc',
)
cache = declare_dependency(
  link_with: static_library('cache', cache_sources, dependencies: [messages, sqlite]),
  dependencies: [messages, sqlite],
)

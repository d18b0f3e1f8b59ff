sources = files(
  'database.cc',
  'derivation.cc',
  'derived.cc',
  'derived_trimming.cc',
  'entry.cc',
  'freshness.cc',
  'index.cc',
  'input_list.cc',
  'link_walker.cc',
  'location.cc',
  'regions.cc',
  'store.cc',
)
uses = [headers['cache'], messages, sqlite]
cache = declare_dependency(
  link_with: static_library('cache', sources, dependencies: uses),
  dependencies: uses,
)

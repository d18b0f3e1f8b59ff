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
xxhash_header = dependency('libxxhash').partial_dependency(compile_args: true)
uses = [headers['cache'], messages, sqlite]
cache = declare_dependency(
  link_with: static_library('cache', sources, dependencies: [uses, xxhash_header]),
  dependencies: uses,
)

sources = files(
  'database.cc',
  'derivation.cc',
  'derived_trimming.cc',
  'entry.cc',
  'freshness.cc',
  'index.cc',
  'input_list.cc',
  'link_walker.cc',
  'regions.cc',
  'store.cc',
  'watched_inputs.cc',
)
xxhash_header = dependency('libxxhash').partial_dependency(compile_args: true)
# The part that needs no database, for the linker.
uses = [headers['cache'], messages]
cache_files = declare_dependency(
  link_with: static_library('cache-files', 'derived.cc', 'location.cc', dependencies: [uses, xxhash_header]),
  dependencies: uses,
)
uses = [cache_files, sqlite]
cache = declare_dependency(
  link_with: static_library('cache', sources, dependencies: [uses, xxhash_header]),
  dependencies: uses,
)

x86_64_sources = files(
  'apply.cc',
  'initializers.cc',
  'patterns.cc',
  'properties.cc',
  'scan.cc',
  'tables.cc',
)

target_sources = files(
  'apply.cc',
  'conventions.cc',
  'counters.cc',
  'initializers.cc',
  'patterns.cc',
  'properties.cc',
  'scan.cc',
  'tables.cc',
)

target_sources = files(
  'apply.cc',
  'conventions.cc',
  'counters.cc',
  'initializers.cc',
  'needs.cc',
  'patterns.cc',
  'plt.cc',
  'properties.cc',
  'scan.cc',
  'tables.cc',
)

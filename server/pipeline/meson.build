sources = files(
  'build.cc',
  'core_ranges.cc',
  'dump.cc',
  'eligibility.cc',
  'layout.cc',
  'manifest.cc',
  'named_plugins.cc',
  'original_executable.cc',
  'other_results.cc',
  'placement.cc',
  'platform.cc',
  'plugin_code.cc',
  'plugin_set.cc',
  'quick_image.cc',
  'regions.cc',
  'report.cc',
  'sliding.cc',
  'symbol_file.cc',
)
uses = [headers['server/pipeline'], server_passes]
server_pipeline = declare_dependency(
  link_with: static_library('pipeline', sources, override_options: in_batches, dependencies: [uses, boost]),
  dependencies: uses,
)

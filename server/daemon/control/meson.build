control_sources = files(
  'control_service.cc',
  'eviction.cc',
  'garbage_collection.cc',
  'pins.cc',
  'report_commands.cc',
  'verification.cc',
)

control_sources = files(
  'change_commands.cc',
  'control_service.cc',
  'pins.cc',
  'report_commands.cc',
)

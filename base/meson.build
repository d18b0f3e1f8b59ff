sources = files(
  'digest.cc',
  'error.cc',
  'escapes.cc',
  'file_systems.cc',
  'files.cc',
  'inputs.cc',
  'loading_time.cc',
  'parallel.cc',
  'process.cc',
  'text.cc',
  'variables.cc',
)
uses = [headers['base'], fmt, crypto, jsoncpp]
base = declare_dependency(
  link_with: static_library('base', sources, dependencies: uses),
  dependencies: uses,
)

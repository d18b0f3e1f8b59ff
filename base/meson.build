base_pch = meson.current_source_dir() / 'precompiled.h'
base_sources = files(
  'digest.cc',
  'error.cc',
  'file_systems.cc',
  'files.cc',
  'inputs.cc',
  'process.cc',
  'text.cc',
)
base = declare_dependency(
  link_with: static_library('base', base_sources, include_directories: root, dependencies: [fmt, crypto]),
  include_directories: root,
  dependencies: [fmt, crypto],
)

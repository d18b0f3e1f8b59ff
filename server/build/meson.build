build_sources = files(
  'build.cc',
  'eligibility.cc',
  'joining.cc',
  'layout.cc',
  'manifest.cc',
  'other_results.cc',
  'placement.cc',
  'platform.cc',
  'regions.cc',
  'report.cc',
  'sharing.cc',
  'symbol_file.cc',
)
build_dependencies = [server_capture, server_module, server_passes, server_place, server_preinit, server_split, jsoncpp]
server_build = declare_dependency(
  link_with: static_library('build', build_sources, cpp_pch: base_pch, dependencies: build_dependencies),
  dependencies: build_dependencies,
)

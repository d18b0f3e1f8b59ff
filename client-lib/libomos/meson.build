# It needs only libc.
shared_library(
  'omos',
  files('api.cc', 'exchange.cc', 'request.cc'),
  dependencies: [headers['client-lib/libomos'], freestanding],
  cpp_args: ['-fno-exceptions', '-fno-rtti'],
  override_options: ['b_sanitize=none'],
  link_language: 'c',
  link_args: '-Wl,--gc-sections,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: files('exports.map'),
  soversion: 0,
  install: true,
  install_dir: 'lib',
)
install_headers('omos.h')
install_man('libomos.3')
install_data('example.c', install_dir: 'share/omos/examples')
configure_file(
  input: 'omos.pc.in',
  output: 'omos.pc',
  configuration: {'VERSION': meson.project_version()},
  install_dir: 'lib/pkgconfig',
)

# Built so that it stays correct; users compile their own copy.
static_library('libomos-example', 'example.c')

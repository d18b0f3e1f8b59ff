executable(
  'ld',
  files('blueprint.cc', 'command_line.cc', 'keywords.cc', 'main.cc', 'options.cc'),
  cpp_args: '-DOMOS_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [cache, client_control, server_blueprint, server_link],
  install: true,
  install_dir: 'libexec/omos',
)

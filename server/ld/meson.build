executable(
  'ld',
  files('blueprint.cc', 'command_line.cc', 'keywords.cc', 'main.cc', 'options.cc'),
  cpp_args: version_args,
  dependencies: [headers['server/ld'], cache, server_blueprint, server_link],
  install: true,
  install_dir: 'libexec/omos',
)

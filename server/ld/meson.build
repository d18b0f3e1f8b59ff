executable(
  'ld',
  files(
    'blueprint.cc',
    'command_line.cc',
    'keywords.cc',
    'leaving.cc',
    'main.cc',
    'matching.cc',
    'options.cc',
    'plugin_options.cc',
  ),
  cpp_args: version_args,
  override_options: in_batches,
  dependencies: [headers['server/ld'], server_blueprint, server_link],
  # Loading its libraries would be a third of a small link.
  link_args: links_statically ? ['-static-pie', '-Wl,--gc-sections'] : [],
  install: true,
  install_dir: 'libexec/omos',
)

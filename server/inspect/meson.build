# The only installed program that links LIEF, so that no launch or build pays for loading it.
executable(
  'inspect',
  files('main.cc', 'summary.cc'),
  dependencies: [headers['server/inspect'], server_arch, lief],
  link_args: program_link_args,
  install: true,
  install_dir: 'libexec/omos',
  install_rpath: '$ORIGIN/../../lib/omos',
)

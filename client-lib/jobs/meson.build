# Small enough to stay near the cost of one more library: it needs only libc.
shared_module(
  'omos-job',
  'shim.cc',
  cpp_args: bare_args,
  override_options: bare_options,
  link_args: ['-Wl,--as-needed,--gc-sections,-z,now,-z,noseparate-code'],
  dependencies: [freestanding, dependency('dl')],
  install: true,
  install_dir: 'lib/omos',
)

client_jobs = declare_dependency(
  link_with: static_library(
    'jobs',
    files('private_daemon.cc', 'profile.cc', 'run.cc', 'start.cc'),
    dependencies: [headers['client-lib/jobs'], freestanding, client_control],
  ),
  dependencies: [headers['client-lib/jobs'], freestanding, client_control],
)

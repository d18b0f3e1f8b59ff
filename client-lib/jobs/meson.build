# Small enough to stay near the cost of one more library: it needs only libc.
shared_module(
  'omos-job',
  'shim.cc',
  cpp_args: bare_args,
  override_options: bare_options,
  link_with: job_exec,
  link_args: ['-Wl,--as-needed,--gc-sections,-z,now,-z,noseparate-code'],
  dependencies: [bare_headers, dependency('dl')],
  install: true,
  install_dir: 'lib/omos',
)

client_jobs = declare_dependency(
  link_with: static_library(
    'jobs',
    files('profile.cc', 'run.cc', 'start.cc'),
    link_with: job_exec,
    dependencies: [headers['client-lib/jobs'], bare_headers, client_control],
  ),
  dependencies: [headers['client-lib/jobs'], bare_headers, client_control],
)

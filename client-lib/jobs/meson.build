client_jobs = declare_dependency(
  link_with: static_library(
    'jobs',
    files('private_daemon.cc', 'profile.cc', 'run.cc', 'start.cc', 'variables.cc'),
    dependencies: [headers['client-lib/jobs'], freestanding, client_control],
  ),
  dependencies: [headers['client-lib/jobs'], freestanding, client_control],
)

subdir('control')
sources = files(
  'backoff.cc',
  'builds.cc',
  'cache_manager.cc',
  'connections.cc',
  'copy_pool.cc',
  'daemon.cc',
  'diagnosis.cc',
  'event_loop.cc',
  'excepted_programs.cc',
  'image_provider.cc',
  'image_provider_builds.cc',
  'inherited_limits.cc',
  'launch_counts.cc',
  'launch_notices.cc',
  'launch_service.cc',
  'log.cc',
  'memory_cache.cc',
  'plugin_learner.cc',
  'plugin_sets.cc',
  'relinker_main.cc',
  'relinkers.cc',
  'slid_copy.cc',
  'startup.cc',
  'totals.cc',
  'watcher.cc',
  'worker_channel.cc',
  'worker_main.cc',
  'worker_process.cc',
) + control_sources
uses = [headers['server/daemon'], boost, cache, daemon_config, server_pipeline, threads]
server_daemon = declare_dependency(
  link_with: static_library('daemon', sources, override_options: in_batches, cpp_args: version_args + ['-fopenmp-simd'], dependencies: uses),
  dependencies: uses,
)

omosd = executable(
  'omosd',
  'main.cc',
  cpp_args: version_args,
  dependencies: [server_daemon, server_tools],
  link_args: ['-Wl,--build-id', program_link_args],  # images are valid only for the omosd that built them
  install: true,
  install_rpath: '$ORIGIN/../lib/omos',
)

preinit_sources = files('changes.cc', 'initializers.cc', 'preinit.cc', 'reach.cc', 'trial.cc')
preinit_dependencies = [server_capture, server_x86_64]
server_preinit = declare_dependency(
  link_with: static_library('preinit', preinit_sources, dependencies: preinit_dependencies),
  dependencies: preinit_dependencies,
)

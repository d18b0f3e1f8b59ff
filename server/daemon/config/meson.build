sources = files('config.cc', 'path_pattern.cc', 'quantity.cc')
uses = [headers['server/daemon/config'], messages]
daemon_config = declare_dependency(
  link_with: static_library('config', sources, dependencies: [uses, boost, re2]),
  dependencies: uses,
)

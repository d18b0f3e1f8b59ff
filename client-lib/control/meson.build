sources = files('client.cc')
uses = [headers['client-lib/control'], freestanding, messages]
client_control = declare_dependency(
  link_with: static_library('control', sources, dependencies: uses),
  dependencies: uses,
)

sources = files('addressed_code.cc', 'call_sites.cc', 'direct_calls.cc')
uses = [pass_uses]
pass_direct_calls = declare_dependency(
  link_with: static_library('direct-calls', sources, dependencies: uses),
  dependencies: uses,
)

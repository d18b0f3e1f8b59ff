sources = files('bind.cc', 'verify.cc')
uses = [pass_uses]
pass_bind = declare_dependency(
  link_with: static_library('bind', sources, dependencies: uses),
  dependencies: uses,
)

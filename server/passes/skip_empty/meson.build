sources = files('skip_empty.cc')
uses = [pass_uses]
pass_skip_empty = declare_dependency(
  link_with: static_library('skip-empty', sources, dependencies: uses),
  dependencies: uses,
)

sources = files('changes.cc', 'initializers.cc', 'preinit.cc', 'reach.cc', 'trial.cc')
uses = [pass_uses]
pass_preinit = declare_dependency(
  link_with: static_library('preinit', sources, dependencies: uses),
  dependencies: uses,
)

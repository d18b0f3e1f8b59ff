hooks_program = executable('hooks', [arch_hook_entry, 'hooks.cc'], kwargs: hook_program)
hooks_file = custom_target(
  input: [embed, hooks_program],
  output: 'hooks_file.c',
  command: [find_program('python3'), '@INPUT0@', 'hooks_file', '@INPUT1@'],
  capture: true,
)

sources = [files('identity.cc', 'link_readers.cc', 'signs.cc'), hooks_file]
uses = [pass_uses]
pass_identity = declare_dependency(
  link_with: static_library('identity', sources, dependencies: uses),
  dependencies: uses,
)

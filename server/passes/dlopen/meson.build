hooks_program = executable(
  'dlopen-hooks',
  arch_hook_entry,
  files(
    'runtime/binding.cc',
    'runtime/code_pages.cc',
    'runtime/daemon_calls.cc',
    'runtime/hooks.cc',
    'runtime/mapping.cc',
    'runtime/reused_inodes.cc',
    'runtime/state.cc',
    'runtime/undo.cc',
    'runtime/views.cc',
  ),
  kwargs: hook_program + {'cpp_args': bare_program['cpp_args'] + ['-O2']},
)
hooks_file = custom_target(
  input: [embed, hooks_program],
  output: 'dlopen_hooks_file.c',
  command: [find_program('python3'), '@INPUT0@', 'dlopen_hooks_file', '@INPUT1@'],
  capture: true,
)

sources = [files('dlopen.cc', 'hook_sites.cc', 'host.cc', 'idle_routines.cc', 'prelink.cc', 'undo_table.cc'), hooks_file]
uses = [pass_uses, pass_bind]
pass_dlopen = declare_dependency(
  link_with: static_library('dlopen', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)

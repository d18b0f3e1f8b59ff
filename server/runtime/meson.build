hooks_program = executable(
  'hooks',
  'hooks.cc',
  kwargs: bare_program + {'link_args': bare_program['link_args'] + ['-s'], 'install': false},
)
hooks_file = custom_target(
  input: ['embed.py', hooks_program],
  output: 'hooks_file.c',
  command: [find_program('python3'), '@INPUT0@', 'hooks_file', '@INPUT1@'],
  capture: true,
)

runtime_needs = [server_image, server_x86_64]
server_runtime = declare_dependency(
  link_with: static_library('runtime', 'detour.cc', 'runtime.cc', hooks_file, dependencies: runtime_needs),
  dependencies: runtime_needs,
)

loader_headers = [bare_headers, headers['bootstrap-loader']]
program_sources = files('arena.cc', 'names.cc')
launch_sources = [
  freestanding_sources,
  program_sources,
  files('connection.cc', 'handover.cc', 'image.cc', 'job_settings.cc', 'request.cc'),
]
loader_program = bare_program + {
  'dependencies': loader_headers,
  'cpp_args': bare_program['cpp_args'] + ['-DOMOS_FIRST_BLOCK_SIZE=32000'],
}

# The loader is optimised as a whole, for size: every launch maps it and faults it in.
# The parameter lets GCC inline string_view's constructor, and so keep such views in registers.
whole_program = [
  '-Oz',
  '-flto',
  '-fmerge-all-constants',
  '-fno-expensive-optimizations',
  '-fno-inline-functions-called-once',
  '-fno-ivopts',
  '-fno-jump-tables',
  '-fno-move-loop-invariants',
  '-fno-tree-loop-im',
  '-malign-data=abi',
  '--param=max-inline-insns-size=1',
]
executable(
  'omos',
  launch_sources,
  'blueprint.cc',
  'command_line.cc',
  'fallback.cc',
  'linked_name.cc',
  'main.cc',
  kwargs: loader_program + {
    'cpp_args': loader_program['cpp_args'] + whole_program,
    'link_args': bare_program['link_args'] + whole_program,
  },
)

executable('launcher', program_sources, 'launcher.cc', install_dir: 'libexec/omos', kwargs: loader_program)

subdir('audit')

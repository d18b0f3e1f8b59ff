# A Catch2 built by GCC 13 expects libstdc++ to set up std::cout. Older ones leave that to <iostream>.
# Tests may include any header.
catch2 = declare_dependency(
  dependencies: dependency('catch2-with-main', include_type: 'system'),
  compile_args: ['-include', 'iostream', '-I' + meson.project_source_root()],
)

# Each folder of unit tests builds the program tests/unit/FOLDER/FOLDER-tests.
foreach folder : [
  'bind',
  'blueprint',
  'cache',
  'capture',
  'control',
  'daemon',
  'elf',
  'eval',
  'link',
  'pipeline',
  'place',
  'proto',
  'split',
]
  subdir('unit' / folder)
endforeach
subdir('elf_check')
subdir('fuzz')

module_link_args = ['-nostdlib', '-Wl,--gc-sections,--build-id=none,--hash-style=gnu,--no-undefined']
shared_module(
  'omos-audit',
  launch_sources,
  '../freestanding/dynamic_tables.cc',
  '../freestanding/restrictions.cc',
  files('exec_guard.cc', 'interpreter.cc', 'job_daemon.cc', 'loaded_module.cc', 'main.cc', 'plugin_log.cc', 'takeover.cc'),
  dependencies: loader_headers,
  cpp_args: bare_args + ['-O2', '-flto', '-DOMOS_FIRST_BLOCK_SIZE=24064'],
  override_options: bare_options,
  link_with: [freestanding_library, bare_memory],
  link_args: module_link_args + ['-flto', '-Wl,-init=note_stack', '-T', meson.current_source_dir() / 'module.ld'],
  link_depends: files('module.ld'),
  install: true,
  install_dir: 'lib/omos',
)

shared_module(
  'omos-audit-i386',
  'i386.c',
  c_args: ['-m32', '-ffreestanding', '-fno-stack-protector', '-fvisibility=hidden'],
  override_options: bare_options,
  link_args: module_link_args + ['-m32', '-Wl,-init=leave_job'],
  install: true,
  install_dir: 'lib/omos',
)

# All that glibc may put for $PLATFORM.
foreach module, platforms : {'libomos-audit.so': ['x86_64', 'haswell', 'xeon_phi'], 'libomos-audit-i386.so': ['i586', 'i686']}
  foreach platform : platforms
    install_symlink('libomos-audit.so', install_dir: 'lib/omos' / platform, pointing_to: '..' / module)
  endforeach
endforeach

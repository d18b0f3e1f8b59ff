bare_headers = [headers['proto'], headers['bootstrap-loader/freestanding']]

# For code that runs without libc, whatever the compiler's defaults and the build's options are.
bare_args = [
  '-fno-asynchronous-unwind-tables',
  '-fno-exceptions',
  '-fno-rtti',
  '-fno-stack-protector',
  '-fcf-protection=none',
  '-ffunction-sections',
  '-fdata-sections',
  '-fvisibility=hidden',
  '-mno-sse',
  '-U_FORTIFY_SOURCE',
  '-U_GLIBCXX_ASSERTIONS',
]
bare_options = ['optimization=s', 'b_sanitize=none', 'b_coverage=false', 'b_lto=false']
bare_link_args = ['-nostdlib', '-static-pie', '-Wl,--gc-sections,--build-id=none,--spare-dynamic-tags=1']

# The library that the loader shares with the audit module, the hooks in images, libomos and
# omosctl. The loader compiles these sources itself, to optimise them together with its own.
freestanding_sources = files('daemon_start.cc', 'executable.cc', 'input_check.cc', 'orphaned_start.cc')
freestanding_library = static_library(
  'freestanding',
  freestanding_sources,
  'dynamic_tables.cc',
  'job_exec.cc',
  'restrictions.cc',
  dependencies: bare_headers,
  cpp_args: bare_args,
  override_options: bare_options,
)
freestanding = declare_dependency(link_with: freestanding_library, dependencies: bare_headers)

bare_memory = static_library(
  'bare-memory',
  'memory.cc',
  dependencies: bare_headers,
  cpp_args: bare_args + ['-ffreestanding'],
  override_options: bare_options,
)

# The keyword arguments of an executable that has no libc.
bare_program = {
  'dependencies': bare_headers,
  'cpp_args': bare_args + version_args,
  'override_options': bare_options,
  'link_with': [freestanding_library, bare_memory],
  'link_args': bare_link_args + ['-T', meson.current_source_dir() / 'program.ld'],
  'link_depends': files('program.ld'),
  'pie': true,
  'install': true,
}

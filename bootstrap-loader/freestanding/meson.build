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
bare_link_args = ['-nostdlib', '-static-pie', '-Wl,--gc-sections,--build-id=none']

bare_memory = static_library(
  'bare-memory',
  'memory.cc',
  cpp_args: bare_args + ['-ffreestanding'],
  override_options: bare_options,
)

# For the hooks in images, the shim for jobs, and omosctl.
job_exec = static_library(
  'job-exec',
  'executable.cc',
  'job_exec.cc',
  dependencies: bare_headers,
  cpp_args: bare_args,
  override_options: bare_options,
)

# For libomos.
input_check = static_library(
  'input-check',
  'input_check.cc',
  dependencies: bare_headers,
  cpp_args: bare_args,
  override_options: bare_options,
)

bare_program = {
  'dependencies': bare_headers,
  'cpp_args': bare_args + version_args,
  'override_options': bare_options,
  'link_with': [job_exec, bare_memory],
  'link_args': bare_link_args + ['-T', meson.current_source_dir() / 'program.ld'],
  'link_depends': files('program.ld'),
  'pie': true,
  'install': true,
}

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

# Also part of the hooks in images, of the shim for jobs, and of omosctl.
job_exec = static_library(
  'job-exec',
  'executable.cc',
  'job_exec.cc',
  include_directories: root,
  cpp_args: bare_args,
  override_options: bare_options,
)

# Also part of libomos.
input_check = static_library(
  'input-check',
  'input_check.cc',
  include_directories: root,
  cpp_args: bare_args,
  override_options: bare_options,
)

loader_support = static_library(
  'loader-support',
  'arena.cc',
  'names.cc',
  include_directories: root,
  cpp_args: bare_args,
  override_options: bare_options,
)

bare_program = {
  'include_directories': root,
  'cpp_args': bare_args + ['-DOMOS_VERSION="@0@"'.format(meson.project_version())],
  'override_options': bare_options,
  'link_with': [loader_support, input_check, job_exec, bare_memory],
  'link_args': bare_link_args + ['-T', meson.current_source_dir() / 'program.ld'],
  'link_depends': files('program.ld'),
  'pie': true,
  'install': true,
}

executable(
  'omos',
  'blueprint.cc',
  'command_line.cc',
  'connection.cc',
  'daemon_start.cc',
  'fallback.cc',
  'handover.cc',
  'image.cc',
  'linked_name.cc',
  'main.cc',
  'request.cc',
  kwargs: bare_program,
)

executable('launcher', 'launcher.cc', install_dir: 'libexec/omos', kwargs: bare_program)

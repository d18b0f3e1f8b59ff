subdir('plugins')
subdir('views')
# It goes into users' programs, whatever this build's own options are.
script_identity = static_library(
  'script-identity',
  'script_identity.c',
  c_args: ['-ffreestanding', '-fcf-protection=full', '-fno-stack-protector', '-U_FORTIFY_SOURCE', '-g0'],
  override_options: bare_options,
  pic: true,
)
script_identity_bytes = custom_target(
  input: [embed, script_identity.extract_objects('script_identity.c')],
  output: 'script_identity_bytes.c',
  command: [find_program('python3'), '@INPUT0@', 'script_identity', '@INPUT1@'],
  capture: true,
)
sources = files(
  'constrained_library.cc',
  'emitter.cc',
  'evaluator.cc',
  'lazy_library.cc',
  'library_links.cc',
  'linked_files.cc',
  'linked_program.cc',
  'loadable.cc',
  'multiplex.cc',
  'plugin_pass.cc',
  'plugin_view.cc',
  'program.cc',
  'stored_link.cc',
) + plugin_sources + view_sources + [script_identity_bytes]
uses = [headers['server/emit'], server_eval]
server_emit = declare_dependency(
  link_with: static_library('emit', sources, override_options: in_batches, dependencies: [uses, boost]),
  dependencies: uses,
)

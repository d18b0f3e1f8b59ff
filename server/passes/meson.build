pass_uses = [headers['server/passes'], server_capture, server_emit]

# For code that a pass copies into images: how it is linked, and made an array of bytes.
hook_program = bare_program + {
  'link_args': bare_program['link_args'] + ['-s'],
  'install': false,
  'dependencies': [bare_headers, arch_headers, headers['server/passes']],
}

# The passes that have a folder, whose meson.build defines pass_FOLDER.
pass_libraries = []
foreach pass : ['identity', 'bind', 'direct_calls', 'split', 'preinit', 'plugins', 'dlopen']
  subdir(pass)
  pass_libraries += get_variable('pass_' + pass)
endforeach

sources = files(
  'concatenate.cc',
  'fragile_modules.cc',
  'hugepages.cc',
  'module_texts.cc',
  'own_files.cc',
  'pass_table.cc',
  'plan.cc',
  'share_code.cc',
  'share_relro.cc',
  'skip_empty.cc',
)
server_passes = declare_dependency(
  link_with: static_library('passes', sources, override_options: in_batches, dependencies: pass_libraries),
  dependencies: pass_libraries,
)

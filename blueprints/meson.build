install_subdir('.', install_dir: get_option('datadir') / 'omos/blueprints', exclude_files: 'meson.build')

# Built so that it stays correct; a blueprint compiles the installed source.
static_library('set-values', 'passes/set-values.c', dependencies: pass_header)

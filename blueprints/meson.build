install_subdir('.', install_dir: get_option('datadir') / 'omos/blueprints', exclude_files: 'meson.build')

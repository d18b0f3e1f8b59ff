# Libraries that the system lacks are bundled in PREFIX/lib/omos, where the programs' rpath points.
meson.add_install_script(
  'bundle-libraries.sh',
  lief.get_variable(pkgconfig: 'libdir'),
  capstone.get_variable(pkgconfig: 'libdir'),
)
meson.add_install_script('notices.sh', lief.get_variable(pkgconfig: 'prefix'))

install_man('omos.1', 'omosd.1')
install_data('omosd.service', 'omosd.socket', install_dir: 'lib/systemd/user')

# These are made from omosctl's table of commands.
foreach generated : [
  ['man', 'omosctl.1', 'share/man/man1'],
  ['bash', 'omosctl', 'share/bash-completion/completions'],
  ['zsh', '_omosctl', 'share/zsh/vendor-completions'],
]
  custom_target(
    'omosctl-' + generated[0],
    command: [omosctl, 'generate', generated[0]],
    capture: true,
    output: generated[1],
    install: true,
    install_dir: generated[2],
  )
endforeach

subdir('x86_64')

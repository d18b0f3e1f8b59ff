project(
  'omos',
  'cpp',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'werror=true', 'optimization=2', 'debug=false'],
)

add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
root = include_directories('.')
program_link_args = get_option('linker_folder') == '' ? [] : ['-B' + get_option('linker_folder')]

boost = dependency('boost', version: '>=1.74', include_type: 'system')
capstone = dependency('capstone', version: '>=5', include_type: 'system')
crypto = dependency('libcrypto')
fmt = dependency('fmt')
jsoncpp = dependency('jsoncpp', include_type: 'system')
lief = dependency('LIEF', version: '>=0.17', include_type: 'system')
protobuf = dependency('protobuf')
re2 = dependency('re2')
sqlite = dependency('sqlite3')
threads = dependency('threads')

# A folder may use only those above it.
subdir('base')
subdir('proto')
subdir('bootstrap-loader')
subdir('cache')
subdir('client-lib')
subdir('server')
subdir('blueprints')
subdir('packaging')
subdir('tests')

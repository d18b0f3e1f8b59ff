project(
  'omos',
  'cpp',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'werror=true', 'optimization=2', 'debug=false'],
)

# Most of a file's compile time goes to the templates that its neighbours use too, so the larger
# targets compile several files as one. Libraries of which omosctl or ld takes only a part do not.
in_batches = ['unity=on', 'unity_size=12']

# GCC takes the files of a batch for headers, and would warn of their unnamed namespaces.
add_project_arguments('-Wno-missing-field-initializers', '-Wno-subobject-linkage', language: 'cpp')
version_args = ['-DOMOS_VERSION="@0@"'.format(meson.project_version())]
program_link_args = get_option('linker_folder') == '' ? [] : ['-B' + get_option('linker_folder')]

boost = dependency('boost', version: '>=1.74', include_type: 'system')
capstone = dependency('capstone', version: '>=5', include_type: 'system')
crypto = dependency('libcrypto')
fmt = dependency('fmt')
jsoncpp = dependency('jsoncpp', include_type: 'system', static: false)
lief = dependency('LIEF', version: '>=0.17', include_type: 'system')
protobuf = dependency('protobuf')
protobuf_lite = dependency('protobuf-lite', include_type: 'system')
re2 = dependency('re2')
sqlite = dependency('sqlite3')
threads = dependency('threads')
subdir('packaging/static')

# A folder may use only those above it. The source tree is on no include path: each folder's headers
# are on a path of their own, which a target gets by depending on that folder, and Meson lets it
# depend only on what is already defined. So an #include in the wrong direction does not compile.
folders = [
  'base',
  'proto',
  'cache',
  'bootstrap-loader/freestanding',
  'bootstrap-loader',
  'server/arch',
  'server/elf',
  'server/blueprint',
  'server/link',
  'server/place',
  'server/eval',
  'server/emit',
  'server/image',
  'server/capture',
  'server/passes',
  'server/pipeline',
  'server/tools',
  'server/inspect',
  'server/daemon/config',
  'server/daemon',
  'server/ld',
  'client-lib/control',
  'client-lib/jobs',
  'client-lib/libomos',
  'client-lib/omosctl',
]
embed = files('scripts/embed.py')
expose = find_program('scripts/expose-folder.sh')
headers = {}
foreach folder : folders
  include_path = meson.project_build_root() / 'include' / folder.underscorify()
  run_command(expose, include_path, folder, check: true)
  headers += {folder: declare_dependency(compile_args: '-I' + include_path)}
endforeach
foreach folder : folders
  subdir(folder)
endforeach

subdir('blueprints')
subdir('packaging')
subdir('tests')

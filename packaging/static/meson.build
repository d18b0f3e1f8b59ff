# omosctl is linked statically: ld.so would spend 2 ms on its libraries before each `omosctl run`,
# and neither a job's audit module nor fakeroot gets into it. So is ld, for the first reason. This
# file replaces those libraries by their archives, for all programs. Where one is missing, the two
# are linked dynamically.
cpp = meson.get_compiler('cpp')

# conda-forge's JsonCpp has no archive, but the objects for one.
jsoncpp_folder = jsoncpp.get_variable(pkgconfig: 'libdir') / 'objects-Release/jsoncpp_object'
has_jsoncpp_objects = import('fs').is_dir(jsoncpp_folder)
if has_jsoncpp_objects
  objects = []
  foreach name : ['reader', 'value', 'writer']
    objects += jsoncpp_folder / 'json_' + name + '.cpp.o'
  endforeach
  jsoncpp = declare_dependency(
    link_with: static_library('jsoncpp', objects: objects),
    dependencies: jsoncpp.partial_dependency(compile_args: true),
  )
endif

# Sanitizers need ld.so.
links_statically = has_jsoncpp_objects and get_option('b_sanitize') == 'none'
archives = {}
foreach name : ['c', 'crypto', 'protobuf-lite', 're2', 'xxhash', 'z', 'zstd']
  archives += {name: cpp.find_library(name, static: true, required: false)}
  links_statically = links_statically and archives[name].found()
endforeach

if links_statically
  crypto = [crypto.partial_dependency(compile_args: true), archives['crypto']]
  protobuf_lite = [protobuf_lite.partial_dependency(compile_args: true), archives['protobuf-lite']]
  re2 = [re2.partial_dependency(compile_args: true), archives['re2']]
  fmt_headers = fmt.partial_dependency(compile_args: true)
  fmt = declare_dependency(
    link_with: static_library(
      'fmt',
      'fmt_functions.cc',
      cpp_args: ['-fkeep-inline-functions', '-ffunction-sections'],
      dependencies: fmt_headers,
    ),
    dependencies: fmt_headers,
  )
endif

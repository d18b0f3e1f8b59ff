# Everything that the server knows of a processor, outside the linker. The headers here declare it,
# and the folder that is named after the processor implements it.
processor = host_machine.cpu_family()

# Other folders are given these files alone, so they cannot include the implementation's headers.
interface_path = meson.project_build_root() / 'include' / 'arch_interface'
foreach header : [
  'address_flow.h',
  'assembly.h',
  'branches.h',
  'byte_search.h',
  'constant_calls.h',
  'decoder.h',
  'detour.h',
  'hook_frame.h',
  'interpreter.h',
  'machine.h',
  processor / 'machine.h',
  'operands.h',
  'processor.h',
  'registers.h',
  'relocations.h',
  'start_code.h',
  'system_calls.h',
  'tracked_memory.h',
  'tracked_value.h',
]
  run_command(expose, interface_path, 'server/arch' / header, check: true)
endforeach
arch_headers = declare_dependency(compile_args: '-I' + interface_path)

subdir(processor)  # defines arch_sources, arch_host_sources and arch_hook_entry
arch_sources += files('tracked_memory.cc', 'tracked_value.cc')  # the same for every processor
arch_host = declare_dependency(
  link_with: static_library('host', arch_host_sources, dependencies: [headers['server/arch'], base]),
  dependencies: [arch_headers, base],
)
server_arch = declare_dependency(
  link_with: static_library('arch', arch_sources, override_options: in_batches, dependencies: [headers['server/arch'], base, capstone]),
  dependencies: arch_host,
)

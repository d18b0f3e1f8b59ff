// Rewrites the initial stack in place, tells the kernel, and jumps.
//
// Upwards from the stack pointer lie argc, argv, envp, the auxiliary vector, AT_RANDOM's bytes,
// AT_PLATFORM's string, a gap, and then without gaps the argument strings and the environment's.
#include "bootstrap-loader/handover.h"

#include <sys/prctl.h>

namespace omos::bare {
namespace {

// Moves all that lies below the argument strings down, if need be, so that it ends before `limit`.
Process make_room(const Process& process, const char* limit) {
  const uint64_t platform = process.auxiliary_value(AT_PLATFORM);
  const uint64_t random = process.auxiliary_value(AT_RANDOM);
  const uint64_t end =
      platform ? address_of(end_of(reinterpret_cast<const char*>(platform))) : random + 16;
  if (end <= address_of(limit)) return process;
  const uint64_t distance = (end - address_of(limit) + 15) & ~uint64_t{15};
  process.set_auxiliary(AT_PLATFORM, platform - distance);
  process.set_auxiliary(AT_RANDOM, random - distance);
  uint64_t* const stack = process.stack - distance / sizeof(uint64_t);
  std::memmove(stack, process.stack, end - address_of(process.stack));
  return Process(stack);
}

// The heap of a program that is not position-independent follows it, below 4 GiB, and old code that
// keeps pointers in 32 bits relies on that. `low_end` is the end of what the image has down there.
uint64_t low_heap_start(uint64_t heap, bool is_loaders_heap, uint64_t low_end) {
  constexpr uint64_t widest_spread = 1 << 30;
  // The kernel knows nothing of what operators have put behind the executable.
  if (!is_loaders_heap) return heap < low_end ? low_end + heap % widest_spread : heap;
  // The kernel starts a static PIE's heap at a fixed address plus the random offset that it would
  // have given the program's. Without randomisation, older kernels leave it far from there.
  constexpr uint64_t static_pie_heap = 0x5555'5555'5000;
  const uint64_t offset = heap - static_pie_heap;
  return low_end + (offset <= widest_spread ? offset : 0);
}

void describe_layout(const ImageMapper& image, bool is_loaders_heap, prctl_mm_map& map) {
  constexpr uint64_t low_limit = uint64_t{1} << 32;
  const uint64_t entry = image.manifest().entry;
  uint64_t low_end = 0;
  for (const launch::Mapping& mapping : image.mappings()) {
    const uint64_t end = mapping.address + mapping.size;
    if (mapping.address <= entry && entry < end) {
      map.start_code = mapping.address;
      map.end_code = end;
    }
    if (end < low_limit && end > low_end) low_end = end;
  }
  const uint64_t heap = sys(SYS_brk, 0);
  // A PIE's heap follows its random base, whereas the loader's own varies only by 18 bits.
  constexpr uint64_t bases = (uint64_t{1} << 40) - page_size;
  const bool is_drawn = is_loaders_heap && image.manifest().slide != 0;
  map.start_brk = map.brk = entry < low_limit ? low_heap_start(heap, is_loaders_heap, low_end)
                            : is_drawn        ? heap + (fresh_random_word() & bases)
                                              : heap;
  // Older kernels want the data to end before the heap.
  map.start_data = map.end_data = map.end_code < map.brk ? map.end_code : map.brk - 1;
}

}  // namespace

Process replace_arguments(const Process& process, size_t first_argument, const char* name) {
  // argv[0] must end where argv[1] begins: /proc/PID/cmdline and setproctitle rely on it.
  const size_t name_size = std::strlen(name) + 1;
  char* const new_name =
      const_cast<char*>(end_of(process.arguments[first_argument - 1])) - name_size;
  const Process moved = make_room(process, new_name);
  std::memmove(new_name, name, name_size);

  // The vectors close up towards argc, which so keeps its 16-byte alignment.
  const char** const kept = moved.arguments + first_argument;
  std::memmove(static_cast<void*>(moved.arguments + 1), static_cast<const void*>(kept),
               moved.end_of_vectors() - address_of(static_cast<const void*>(kept)));
  moved.arguments[0] = new_name;
  *moved.stack = moved.argument_count - first_argument + 1;
  return Process(moved.stack);
}

void assume_identity(const Process& process, const ImageMapper& image, const char* executed_path) {
  const launch::Manifest& manifest = image.manifest();
  process.set_auxiliary(AT_PHDR, manifest.original_headers);
  process.set_auxiliary(AT_PHNUM, manifest.original_header_count);
  process.set_auxiliary(AT_BASE, manifest.interpreter_base);
  process.set_auxiliary(AT_ENTRY, manifest.entry);
  if (executed_path) {
    process.set_auxiliary(AT_EXECFN, address_of(executed_path));
    sys(SYS_prctl, PR_SET_NAME, c_string(last_part(executed_path)));
  }

  // This call sets all fields or none. It needs no privilege while the executable stays as it is,
  // and fails harmlessly on a kernel without checkpoint and restore.
  prctl_mm_map map = {};
  describe_layout(image, executed_path != nullptr, map);
  map.start_stack = address_of(process.stack);
  map.arg_start = address_of(process.arguments[0]);
  map.arg_end = map.env_start = address_of(end_of(process.arguments[process.argument_count - 1]));
  map.env_end =
      *process.environment ? address_of(end_of(process.end_of_environment()[-1])) : map.env_start;
  map.auxv = reinterpret_cast<__u64*>(process.auxiliary);
  map.auxv_size = process.end_of_vectors() - address_of(process.auxiliary);
  map.exe_fd = -1;
  sys(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map);
  // The kernel has its copy. The program itself needs the headers that ld.so used.
  process.set_auxiliary(AT_PHDR, manifest.program_headers);
  process.set_auxiliary(AT_PHNUM, manifest.program_header_count);
}

void enter(const Process& process, const launch::Manifest& manifest, bool traps) {
  set_floating_point_flags(manifest.flags >> launch::floating_point_shift);
  // gdb takes the trap for the exec that it expects of a wrapper.
  jump_to_image(process.stack, manifest.resume, manifest.entry, traps);
}

}  // namespace omos::bare

// Finds the strings, the instructions that load them, and the calls that they reach.
#include "server/passes/identity/link_readers.h"

#include <algorithm>

#include "server/arch/address_flow.h"
#include "server/elf/functions.h"
#include "server/passes/module_texts.h"

namespace omos {
namespace {

using namespace std::string_view_literals;

constexpr std::array readers{"readlink"sv, "__readlink_chk"sv, "realpath"sv, "__realpath_chk"sv,
                             "canonicalize_file_name"sv};

// LLVM wraps the path in objects, which cannot be followed. It reads the link to find its
// resources, and its JIT's support for perf reads the machine's number from the ELF header.
bool is_llvm_library(const ElfModule& module) {
  return module.soname().starts_with("libLLVM") &&
         module.find_definition("_ZN4llvm3sys2fs17getMainExecutableB5cxx11EPKcPv");
}

// ImageMagick formats the path into a buffer, which cannot be followed. Its source gives that
// buffer to readlink alone.
bool is_known_to_only_read(const ElfModule& module, uint64_t load) {
  const std::optional<DynamicSymbol> function = module.find_definition("GetExecutionPath");
  return module.soname().starts_with("libMagickCore") && function &&
         load - function->value < function->size;
}

// The addresses of the strings. Empty if one is not a whole path, and so may be put together.
std::vector<Range> paths_in(const ElfModule& module) {
  const ModuleTexts& texts = module.remembered<ModuleTexts>();
  if (!texts.find("\0exe\0"sv).empty()) return {};
  std::vector<Range> paths;
  for (const auto [before, after] : texts.find("/exe")) {
    if (!after.starts_with('\0') && !before.ends_with("elf")) continue;
    const std::string_view folder = before.substr(before.rfind('\0') + 1);
    if (!after.starts_with('\0') || !folder.starts_with("/proc/")) return {};
    const uint64_t offset = folder.data() - text_of(module.bytes()).data();
    for (const Elf64_Phdr& segment : module.segments()) {
      const Address start{segment.p_vaddr + (offset - segment.p_offset)};
      if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz)
        paths.push_back({start, start + (after.data() - folder.data())});
    }
  }
  return paths;
}

bool is_pointed_at(const ElfModule& module, Range path) {
  const auto points = [&](uint64_t value) { return path.contains({value}); };
  return std::ranges::any_of(module.relocations(), points, &Elf64_Rela::r_addend) ||
         std::ranges::any_of(module.packed_relocations(), [&](uint64_t word) {
           return points(load<uint64_t>(module.bytes_at(word, 8)));
         });
}

bool calls_reader(const ElfModule& module, const arch::Branch& call) {
  if (!call.through_slot && module.segment_at(call.target) == nullptr) return false;
  const std::optional<uint64_t> slot =
      call.through_slot ? call.target
                        : arch::plt_entry_slot(module.bytes_from(call.target), call.target);
  for (const auto table : {module.plt_relocations(), module.relocations()})
    for (const Elf64_Rela& relocation : table)
      if (relocation.r_offset == slot) {
        const DynamicSymbol symbol = module.symbol(ELF64_R_SYM(relocation.r_info));
        return !symbol.is_defined() && std::ranges::count(readers, symbol.name) != 0;
      }
  return false;
}

bool leads_only_to_readers(const ElfModule& module, const std::vector<FunctionRange>& functions,
                           uint64_t load) {
  const auto function = std::ranges::upper_bound(functions, load, {}, &FunctionRange::end);
  if (function == functions.end() || function->start > load) return false;
  const auto calls = arch::calls_that_get(
      module.bytes_at(function->start, function->end - function->start), function->start, load);
  return calls && !calls->empty() && std::ranges::all_of(*calls, [&](const arch::Branch& call) {
           return calls_reader(module, call);
         });
}

}  // namespace

bool only_reads_exe_link(const ElfModule& module) {
  if (is_llvm_library(module)) return true;
  // Code that is not position-independent may hold an address anywhere.
  if (module.header().e_type != ET_DYN) return false;
  const std::vector<Range> paths = paths_in(module);
  const std::vector<FunctionRange> functions = function_ranges(module);
  for (const Range path : paths) {
    bool is_loaded = false;
    for (const Elf64_Phdr& segment : module.segments()) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
      const auto loads =
          arch::loads_of(module.bytes_at(segment.p_vaddr, segment.p_filesz), segment.p_vaddr, path);
      if (!loads || !std::ranges::all_of(*loads, [&](uint64_t load) {
            return is_known_to_only_read(module, load) ||
                   leads_only_to_readers(module, functions, load);
          }))
        return false;
      is_loaded |= !loads->empty();
    }
    if (!is_loaded || is_pointed_at(module, path)) return false;
  }
  return !paths.empty();
}

}  // namespace omos

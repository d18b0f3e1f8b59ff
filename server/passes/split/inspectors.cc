// Looks at the names that a module uses, and for the address of an executable's dynamic section.
#include "server/passes/split/inspectors.h"

#include <algorithm>

#include "server/arch/operands.h"
#include "server/capture/module_file.h"

namespace omos {
namespace {

constexpr std::string_view link_map_sources[] = {"dlinfo", "dladdr1", "_r_debug"};
// A handle is a link map, and dlsym can stand for any of the others.
constexpr std::string_view other_sources[] = {"dlopen",          "dlmopen",  "dl_iterate_phdr",
                                              "_dl_find_object", "dladdr",   "dlsym",
                                              "dlvsym",          "getauxval"};

// Definitions count too, since an executable has its own copy of _r_debug.
std::string name_among(const ElfModule& elf, std::span<const std::string_view> names) {
  for (const DynamicSymbol& symbol : elf.symbols())
    if (std::ranges::count(names, symbol.name) != 0) return symbol.name;
  return "";
}

// An executable's DT_DEBUG leads to the link maps.
bool takes_address_of_debug_entry(const ElfModule& elf) {
  if (!elf.dynamic_value(DT_DEBUG)) return false;
  const uint64_t dynamic = elf.segment(PT_DYNAMIC)->p_vaddr;
  const auto as_constant = static_cast<uint32_t>(dynamic);
  for (const Elf64_Phdr& segment : loaded_segments(elf)) {
    if ((segment.p_flags & PF_X) == 0 || segment.p_filesz == 0) continue;
    const Bytes code = elf.bytes_at(segment.p_vaddr, segment.p_filesz);
    if (elf.header().e_type == ET_EXEC &&
        ::memmem(code.data(), code.size(), &as_constant, sizeof as_constant) != nullptr)
      return true;
    arch::OperandSearch search(code, segment.p_vaddr);
    while (const auto operand = search.next())
      if (operand->takes_address && operand->first_target == dynamic) return true;
  }
  return false;
}

}  // namespace

std::string how_it_could_inspect_libraries(const ElfModule& elf) {
  // These are known to cope: libc, and libgcc with its unwinder.
  if (elf.soname() == "libc.so.6" || elf.soname() == "libgcc_s.so.1") return "";
  std::string name = name_among(elf, link_map_sources);
  if (name.empty()) name = name_among(elf, other_sources);
  if (!name.empty()) return "imports " + name;
  return takes_address_of_debug_entry(elf) ? "takes the address of _DYNAMIC" : "";
}

bool asks_for_link_maps(const ElfModule& elf) { return !name_among(elf, link_map_sources).empty(); }

}  // namespace omos

// Follows DT_NEEDED and the bindings in an image.
#include "server/passes/preinit/reach.h"

#include <algorithm>

#include "server/arch/relocations.h"
#include "server/capture/module_file.h"

namespace omos {
namespace {

// Their state is a heap and lists of exit handlers, whose order between libraries does not show.
bool is_language_runtime(const ImageModule& module) {
  const std::string& name = module.elf->soname();
  return module.is_interpreter || name == "libc.so.6" || name == "libstdc++.so.6";
}

// The runtime's own symbols, wherever they were copied to, and the read-only instances of C++
// templates and inline functions, which mean the same in every module.
bool is_stateless(const DynamicSymbol& symbol, Address address, const ImageModule& owner) {
  if (symbol.version.starts_with("GLIBC") || symbol.version.starts_with("CXXABI")) return true;
  if (symbol.name == "main") return true;  // libraries take its address to find the executable
  return symbol.binding != STB_GLOBAL && symbol.name.starts_with("_Z") &&
         std::ranges::none_of(writable_bytes(owner),
                              [&](Range bytes) { return bytes.contains(address); });
}

}  // namespace

std::vector<Range> writable_bytes(const ImageModule& module) {
  const Range relro = moved(relro_pages(*module.elf), module.base);
  std::vector<Range> ranges;
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf)) {
    Range bytes = moved({{segment.p_vaddr}, {segment.p_vaddr + segment.p_memsz}}, module.base);
    if (relro.contains(bytes.start)) bytes.start = relro.end;
    if ((segment.p_flags & PF_W) != 0 && bytes.start < bytes.end) ranges.push_back(bytes);
  }
  return ranges;
}

const ImageModule* module_at(const Image& image, Address address) {
  for (const ImageModule& module : image.modules)
    for (const Elf64_Phdr& segment : module.elf->segments())
      if (segment.p_type == PT_LOAD && address - module.base - segment.p_vaddr <= segment.p_memsz)
        return &module;
  return nullptr;
}

// A name that matches no module was found under an alias, and may be any of them.
std::set<const ImageModule*> needs_of(const Image& image, const ImageModule& first) {
  std::set<const ImageModule*> found;
  for (std::vector<const ImageModule*> pending{&first}; !pending.empty();) {
    const ImageModule* module = pending.back();
    pending.pop_back();
    for (const std::string& name : module->elf->needed()) {
      const auto is_named = [&](const ImageModule& other) {
        return other.elf->soname() == name || other.path == name ||
               (other.path.ends_with(name) && name_of(other.path) == name);
      };
      const bool is_alias = std::none_of(image.modules.begin(), image.modules.end(), is_named);
      for (const ImageModule& other : image.modules)
        if ((is_alias || is_named(other)) && found.insert(&other).second) pending.push_back(&other);
    }
  }
  return found;
}

std::set<const ImageModule*> modules_within_reach(const Image& image, const ImageModule& first,
                                                  std::set<const ImageModule*>& followed) {
  std::set<const ImageModule*> used = needs_of(image, first);
  std::erase_if(used, [](const ImageModule* needed) { return is_language_runtime(*needed); });
  used.insert(&first);
  for (std::vector pending(used.begin(), used.end()); !pending.empty();) {
    const ImageModule& module = *pending.back();
    pending.pop_back();
    if (!followed.insert(&module).second) continue;
    for (const auto table : {module.elf->relocations(), module.elf->plt_relocations()}) {
      for (const Elf64_Rela& relocation : table) {
        const auto kind = arch::relocation_kind(relocation);
        if (kind != arch::RelocationKind::pointer && kind != arch::RelocationKind::got_slot &&
            kind != arch::RelocationKind::plt_slot)
          continue;
        const DynamicSymbol symbol = module.elf->symbol(ELF64_R_SYM(relocation.r_info));
        const Address target{image.word(module.base + relocation.r_offset)};
        const ImageModule* owner = module_at(image, target);
        if (owner == nullptr || is_language_runtime(*owner) || is_stateless(symbol, target, *owner))
          continue;
        // An executable needs every library, but only its functions can reach them.
        const bool leads_on = owner != &image.modules.front() || symbol.type != STT_OBJECT;
        if (leads_on && !followed.contains(owner)) pending.push_back(owner);
        used.insert(owner);
      }
    }
  }
  return used;
}

}  // namespace omos

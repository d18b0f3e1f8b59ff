// Makes room in an executable for the variables of libraries that its code addresses directly.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

bool is_read_only(const SharedFile& library, uint64_t address) {
  for (size_t index = 0; index < library.elf.header.e_phnum; ++index) {
    const Elf64_Phdr segment = library.elf.segment(index);
    if (address - segment.p_vaddr < segment.p_memsz &&
        (segment.p_type == PT_GNU_RELRO ||
         (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0)))
      return true;
  }
  return false;
}

InputSection& reserve_copy(Linker& linker, const SharedFile& library, const Elf64_Sym& raw) {
  // Symbols do not say how they are aligned; their section and address give a bound.
  uint64_t bound = page_size;
  if (raw.st_shndx < library.elf.sections.size())
    bound = std::max<uint64_t>(library.elf.sections[raw.st_shndx].sh_addralign, 1);
  if (raw.st_size >> 47 != 0) fail_damaged(library.name, "a variable has a bad size");
  InputSection& copy = linker.new_section(
      raw.st_size, uint64_t{1} << std::countr_zero(raw.st_value | bound | huge_page_size));
  const bool constant = reading(library.name, [&] { return is_read_only(library, raw.st_value); });
  gather_copy(linker, copy, constant);
  return copy;
}

Elf64_Sym definition_of(const Symbol& symbol) { return symbol.file->elf_symbols[symbol.index]; }

bool is_weak(const Symbol* name) { return ELF64_ST_BIND(definition_of(*name).st_info) == STB_WEAK; }

bool is_variable(const Symbol& symbol) { return symbol.type != STT_FUNC && symbol.type != STT_TLS; }

// The indices of the symbols by which the library reaches variables, its own among them.
std::set<uint32_t> relocated_symbols(const SharedFile& library) {
  std::set<uint32_t> indices;
  for (const Elf64_Shdr header : library.elf.sections)
    if (header.sh_type == SHT_RELA)
      for (const Elf64_Rela relocation : library.elf.records<Elf64_Rela>(header))
        if (ELF64_R_SYM(relocation.r_info) != 0) indices.insert(ELF64_R_SYM(relocation.r_info));
  return indices;
}

// `names` are all that the library has for one variable, and `used` is the first that needs a copy.
void copy_variable(Linker& linker, const SharedFile& library, Symbol& used,
                   const std::vector<Symbol*>& names) {
  // ld.so copies as much as the relocation's symbol holds.
  Symbol* largest = &used;
  for (Symbol* name : names)
    if (name->size() > largest->size()) largest = name;
  if (largest->size() == 0)
    linker.complain(Severity::warning,
                    fmt::format("{} gives {} no size, so its value is not copied\n"
                                "  give it a .size there, or recompile with -fPIC",
                                library.name, used.display_name()));
  InputSection& copy = reserve_copy(linker, library, definition_of(*largest));
  linker.copies.push_back(largest);
  // As in GNU ld, a weak name that nothing uses comes along only if the strong one is used.
  const bool takes_all = std::ranges::any_of(names, [&](const Symbol* name) {
    return !is_weak(name) && (name->in_object || name->library_uses);
  });
  std::optional<std::set<uint32_t>> relocated;
  for (Symbol* name : names) {
    if (!takes_all && is_weak(name) && !name->in_object && !name->library_uses && name != largest) {
      if (!relocated) relocated = reading(library.name, [&] { return relocated_symbols(library); });
      if (!relocated->contains(name->index)) continue;
    }
    name->section = &copy;
    name->binding = is_weak(name) ? STB_WEAK : STB_GLOBAL;
    name->copied = name->imported = true;
  }
}

}  // namespace

// Code that was compiled for an executable expects variables at a fixed distance, even those of
// libraries. So the executable gets room for a copy of each, which ld.so fills and the library then
// uses. The other names of a copied variable move with it, or the library would keep using its own.
//
// As in GNU ld, an output that uses a variable by a weak name, such as environ, lists its strong
// one too, even without a copy. An executable that copies it then moves both.
void make_copies(Linker& linker) {
  const std::vector<Symbol*> used = std::exchange(linker.copies, {});
  using Place = std::tuple<const InputFile*, uint64_t, uint16_t>;
  const auto place_of = [](const Symbol& symbol) {
    return Place{symbol.file, definition_of(symbol).st_value, definition_of(symbol).st_shndx};
  };
  std::map<Place, std::vector<Symbol*>> names_at;
  for (const Symbol* symbol : used) names_at[place_of(*symbol)];
  for (const auto& library : linker.libraries) {
    std::vector<Symbol*> variables;
    for (const auto& [symbol, index, rank] : library->definitions) {
      if (symbol->file != library.get() || symbol->index != index || !is_variable(*symbol))
        continue;
      if (symbol->size() != 0 || symbol->copied) variables.push_back(symbol);
      if (symbol->imported && is_weak(symbol) && !library->input->renaming)
        names_at[place_of(*symbol)];
    }
    for (Symbol* symbol : variables)
      if (const auto found = names_at.find(place_of(*symbol)); found != names_at.end())
        found->second.push_back(symbol);
  }
  for (Symbol* symbol : used)
    if (symbol->section == nullptr)
      copy_variable(linker, static_cast<SharedFile&>(*symbol->file), *symbol,
                    names_at[place_of(*symbol)]);
  for (const auto& [place, names] : names_at) {
    const auto strong = std::ranges::find_if_not(names, is_weak);
    if (strong == names.end() || (*strong)->imported) continue;
    (*strong)->imported = true;
    (*strong)->strong_reference =
        std::ranges::any_of(names, [](const Symbol* name) { return name->strong_reference; });
  }
}

}  // namespace omos::linker

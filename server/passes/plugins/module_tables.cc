// Reads the tables from the module's file, and the targets of references from the image.
#include "server/passes/plugins/module_tables.h"

#include <algorithm>

#include "server/arch/relocations.h"
#include "server/elf/elf_file.h"
#include "server/passes/bind/bind.h"
#include "server/passes/direct_calls/call_sites.h"

namespace omos {
namespace {

using arch::RelocationKind;

omos_symbol_kind kind_of(uint8_t type) {
  switch (type) {
    case STT_FUNC:
      return OMOS_SYMBOL_FUNCTION;
    case STT_OBJECT:
    case STT_COMMON:
      return OMOS_SYMBOL_VARIABLE;
    case STT_GNU_IFUNC:
      return OMOS_SYMBOL_IFUNC;
    case STT_TLS:
      return OMOS_SYMBOL_THREAD_LOCAL;
    default:
      return OMOS_SYMBOL_OTHER;
  }
}

// Absolute symbols, such as the names of versions and of source files, stand for no memory.
bool names_memory(uint16_t section, uint8_t type) {
  return section != SHN_UNDEF && section != SHN_ABS && type != STT_SECTION;
}

uint64_t address_in(const ImageModule& module, uint8_t type, uint64_t value) {
  return type == STT_TLS ? 0 : (module.base + value).value;
}

}  // namespace

std::vector<AddressSlot> address_slots(const ElfModule& elf) {
  std::vector<AddressSlot> slots;
  const auto add = [&](const Elf64_Rela& relocation) {
    const auto kind = arch::relocation_kind(relocation);
    if (kind == RelocationKind::plt_slot || kind == RelocationKind::got_slot ||
        kind == RelocationKind::pointer || kind == RelocationKind::relative ||
        kind == RelocationKind::ifunc)
      slots.push_back({relocation.r_offset, static_cast<uint32_t>(ELF64_R_SYM(relocation.r_info)),
                       kind == RelocationKind::plt_slot});
  };
  std::ranges::for_each(elf.relocations(), add);
  std::ranges::for_each(elf.plt_relocations(), add);
  for (const uint64_t place : elf.packed_relocations()) slots.push_back({place});
  if (elf.segment(PT_DYNAMIC) != nullptr) return slots;
  // Only a section header tells where a program without a dynamic section has its IFUNC slots.
  const ElfFile file = sections_of(elf);
  for (const Elf64_Shdr& section : file.sections)
    if (section.sh_type == SHT_RELA && (section.sh_flags & SHF_ALLOC) != 0)
      for (const Elf64_Rela& relocation : file.records<Elf64_Rela>(section)) add(relocation);
  return slots;
}

const std::vector<omos_symbol>& ModuleTables::symbols() {
  if (symbols_) return *symbols_;
  symbols_.emplace();
  for (const DynamicSymbol& symbol : module_.elf->symbols())
    if (names_memory(symbol.section, symbol.type))
      symbols_->push_back({symbol.name.c_str(), symbol.version.c_str(),
                           address_in(module_, symbol.type, symbol.value), symbol.size,
                           kind_of(symbol.type), symbol.binding != STB_LOCAL});
  add_full_symbol_table();
  return *symbols_;
}

void ModuleTables::add_full_symbol_table() {
  const ElfFile file = sections_of(*module_.elf);
  const SymbolSection table = file.symbols(SHT_SYMTAB);

  // Splitting moves the data's sections but leaves this table as it is, so a symbol has moved as
  // far as its section. That cannot be told if the blueprint put another library in the original's
  // place.
  const auto original = module_.split_data.size() != 0 ? module_.original_elf() : module_.elf;
  const ElfFile unsplit = sections_of(*original);
  if (unsplit.sections.size() != file.sections.size() ||
      !std::ranges::equal(file.contents(file.find(SHT_SYMTAB)),
                          unsplit.contents(unsplit.find(SHT_SYMTAB))))
    return;

  std::set<std::pair<std::string_view, uint64_t>> listed;
  for (const omos_symbol& symbol : *symbols_) listed.emplace(symbol.name, symbol.address);
  for (const Elf64_Sym& symbol : table.entries) {
    const uint8_t type = ELF64_ST_TYPE(symbol.st_info);
    if (!names_memory(symbol.st_shndx, type) || symbol.st_shndx >= file.sections.size()) continue;
    const uint64_t distance =
        file.sections[symbol.st_shndx].sh_addr - unsplit.sections[symbol.st_shndx].sh_addr;
    const uint64_t address = address_in(module_, type, symbol.st_value + distance);
    // Here a versioned symbol is spelled NAME@VERSION.
    std::string_view name = table.names.at(symbol.st_name);
    name = name.substr(0, name.find('@'));
    if (name.empty() || !listed.emplace(name, address).second) continue;
    symbols_->push_back(
        {names_.emplace(name).first->c_str(), "", address, symbol.st_size, kind_of(type), false});
  }
}

const omos_symbol* ModuleTables::exported(const std::string& name) {
  for (const uint32_t index : module_.elf->find_symbols(name)) {
    const DynamicSymbol definition = module_.elf->symbol(index);
    if (!definition.is_defined() || definition.version_hidden) continue;
    for (const omos_symbol& symbol : symbols())
      if (symbol.is_exported && name == symbol.name && definition.version == symbol.version)
        return &symbol;
  }
  return nullptr;
}

const std::vector<omos_reference>& ModuleTables::references() {
  if (references_) return *references_;
  references_.emplace();
  const Image& image = editor_.image();
  for (const AddressSlot& slot : address_slots(*module_.elf)) {
    const Address place = module_.base + slot.place;
    const char* name = slot.symbol == 0 ? "" : module_.elf->symbols().at(slot.symbol).name.c_str();
    omos_reference reference{name, place.value, 0, OMOS_REFERENCE_BOUND};
    if (editor_.is_per_process({place, place + sizeof reference.target}))
      reference.state = OMOS_REFERENCE_PER_PROCESS;
    else if (slot.may_be_lazy && is_still_lazy(image, module_, slot.place))
      reference.state = OMOS_REFERENCE_LAZY;
    else
      reference.target = image.word(place);
    references_->push_back(reference);
  }
  return *references_;
}

const std::vector<omos_call>& ModuleTables::calls() {
  if (calls_) return *calls_;
  calls_.emplace();
  arch::Decoder decoder;
  const CallSites found = find_call_sites(*module_.elf, {}, decoder);
  for (const CallSite& site : found.sites) {
    const Address address = module_.base + site.address;
    // A hook or an earlier pass may have replaced the instruction.
    if (std::ranges::equal(editor_.image().bytes(address, site.size),
                           module_.elf->bytes_at(site.address, site.size)))
      calls_->push_back({address.value, site.size, (module_.base + site.slot).value});
  }
  return *calls_;
}

}  // namespace omos

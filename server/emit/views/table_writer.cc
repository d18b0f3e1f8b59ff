// Appends up to three segments to a copy of a file: stubs that redirect calls; their slots, with
// the dynamic section if it has outgrown its place; and the tables, with the program headers.
#include "server/emit/views/table_writer.h"

#include <algorithm>
#include <optional>

#include "server/arch/relocations.h"
#include "server/elf/module_copy.h"
#include "server/emit/views/symbol_table.h"

namespace omos::modules {
namespace {

using arch::RelocationKind;

class ViewWriter {
 public:
  ViewWriter(const ElfModule& elf, const TableEdit& edit)
      : elf_(elf), edit_(edit), tables_(encode_symbols(elf, edit)), copy_(elf) {
    for (const Elf64_Dyn& entry : elf.dynamic_entries())
      if (entry.d_tag != DT_NEEDED && entry.d_tag != DT_HASH &&
          !edit.dropped_tags.contains(entry.d_tag))
        dynamic_.push_back(entry);
    for (const auto& [tag, name] : edit.changed_names) set_tag(tag, tables_.strings.add(name));
  }

  std::string write() && {
    renumber_relocations(elf_.relocations(), RelocationKind::got_slot);
    renumber_relocations(elf_.plt_relocations(), RelocationKind::plt_slot);
    const std::vector<Elf64_Rela> slot_relocations = add_stubs();

    // Room for the headers of this segment and of a moved dynamic section's.
    const uint64_t headers = copy_.append_on_new_page(
        std::string((copy_.segments().size() + 2) * sizeof(Elf64_Phdr), '\0'));
    add_tables();
    if (!slot_relocations.empty()) add_relocations(slot_relocations);
    copy_.add_segment(headers, PF_R);
    write_dynamic_section();
    copy_.move_program_headers(headers, copy_.address_of(headers));
    return std::move(copy_).finish();
  }

 private:
  uint64_t append_segment(std::string_view bytes, uint32_t flags) {
    const uint64_t offset = copy_.append_on_new_page(bytes);
    copy_.add_segment(offset, flags);
    return offset;
  }

  // The linker and binutils go by the section headers.
  void move_section(std::optional<uint64_t> address, uint64_t offset, uint64_t size) {
    copy_.edit_sections([&](Elf64_Shdr& header) {
      if (header.sh_addr != address || header.sh_size == 0 || header.sh_type == SHT_NOBITS)
        return false;
      header.sh_addr = copy_.address_of(offset);
      header.sh_offset = offset;
      header.sh_size = size;
      if (size == 0) header = {.sh_name = header.sh_name};
      if (header.sh_type == SHT_DYNSYM) header.sh_info = tables_.local_count;
      if (header.sh_type == SHT_GNU_verneed) header.sh_info = tables_.version_file_count;
      return true;
    });
  }

  void set_tag(int64_t tag, std::optional<uint64_t> value) {
    std::erase_if(dynamic_, [&](const Elf64_Dyn& entry) { return entry.d_tag == tag; });
    if (value) dynamic_.push_back({tag, {*value}});
  }

  void add_table(int64_t tag, std::string_view table) {
    const uint64_t offset = copy_.append(table);
    set_tag(tag, table.empty() ? std::nullopt : std::optional(copy_.address_of(offset)));
    move_section(elf_.dynamic_value(tag), offset, table.size());
  }

  void add_tables() {
    add_table(DT_GNU_HASH, tables_.gnu_hash);
    add_table(DT_SYMTAB, tables_.symbols);
    add_table(DT_STRTAB, tables_.strings.text());
    add_table(DT_VERSYM, tables_.symbol_versions);
    add_table(DT_VERNEED, tables_.needed_versions);
    move_section(elf_.dynamic_value(DT_HASH), 0, 0);
    set_tag(DT_STRSZ, tables_.strings.text().size());
    set_tag(DT_VERNEEDNUM, std::nullopt);
    if (tables_.version_file_count != 0) set_tag(DT_VERNEEDNUM, tables_.version_file_count);
  }

  uint64_t offset_of(const Elf64_Rela* relocation) const {
    return reinterpret_cast<const uint8_t*>(relocation) - elf_.bytes().data();
  }

  void renumber_relocations(std::span<const Elf64_Rela> table, RelocationKind kind_for_ifuncs) {
    for (const Elf64_Rela& old : table) {
      Elf64_Rela relocation = old;
      const uint32_t type = ELF64_R_TYPE(old.r_info);
      relocation.r_info = ELF64_R_INFO(tables_.new_index.at(ELF64_R_SYM(old.r_info)), type);
      if (arch::relocation_kind(old) == RelocationKind::ifunc &&
          edit_.rebound.contains(old.r_addend)) {
        const uint32_t symbol = tables_.new_index[edit_.rebound.at(old.r_addend)];
        relocation = {old.r_offset, ELF64_R_INFO(symbol, arch::relocation_type(kind_for_ifuncs)),
                      0};
      }
      copy_.put(offset_of(&old), record_text(relocation));
    }
  }

  // Returns the address of a stub for each of `slots`, and puts the slots' addresses into those.
  std::vector<uint64_t> append_stubs(std::vector<Elf64_Rela>& slots) {
    const size_t stub_size = arch::trampoline_size;
    const std::string room(slots.size() * stub_size, '\0');
    const uint64_t code = append_segment(room, PF_R | PF_X);
    const uint64_t data = append_segment(room, PF_R | PF_W);
    std::vector<uint64_t> stubs;
    for (Elf64_Rela& slot : slots) {
      const uint64_t position = stubs.size() * stub_size;
      stubs.push_back(copy_.address_of(code + position));
      slot.r_offset = copy_.address_of(data + position);
      arch::write_trampoline(copy_.bytes_at(code + position, stub_size), stubs.back(),
                             slot.r_offset);
    }
    return stubs;
  }

  void define_as_stub(size_t symbol, uint64_t stub) {
    const size_t offset = tables_.new_index[symbol] * sizeof(Elf64_Sym);
    auto entry = load<Elf64_Sym>(bytes_of(tables_.symbols), offset);
    entry.st_info = ELF64_ST_INFO(ELF64_ST_BIND(entry.st_info), STT_FUNC);
    entry.st_value = stub;
    entry.st_size = arch::trampoline_size;
    tables_.symbols.replace(offset, sizeof entry, record_text(entry));
  }

  // Points the rebound branches, forwarded symbols and resolved IFUNCs at stubs, and returns the
  // relocations of the stubs' slots.
  std::vector<Elf64_Rela> add_stubs() {
    std::vector<Elf64_Rela> slots;
    std::map<size_t, size_t> stub_numbers;  // by the symbol that a stub jumps to
    const auto add_slot = [&](size_t symbol) {
      if (!stub_numbers.try_emplace(symbol, slots.size()).second) return;
      slots.push_back({.r_info = ELF64_R_INFO(tables_.new_index[symbol],
                                              arch::relocation_type(RelocationKind::got_slot))});
    };
    for (const arch::Branch& branch : edit_.branches) add_slot(edit_.rebound.at(branch.target));
    for (const auto& [symbol, target] : edit_.forwarded) add_slot(target);
    size_t next_ifunc = slots.size();
    for (const size_t symbol : edit_.resolved_ifuncs)
      slots.push_back({.r_info = ELF64_R_INFO(0, arch::relocation_type(RelocationKind::ifunc)),
                       .r_addend = static_cast<int64_t>(edit_.symbols[symbol].value)});
    if (slots.empty()) return slots;

    const std::vector<uint64_t> stubs = append_stubs(slots);
    for (const auto& [symbol, target] : edit_.forwarded)
      define_as_stub(symbol, stubs[stub_numbers.at(target)]);
    for (const size_t symbol : edit_.resolved_ifuncs) define_as_stub(symbol, stubs[next_ifunc++]);
    for (const arch::Branch& branch : edit_.branches) {
      const uint64_t stub = stubs[stub_numbers.at(edit_.rebound.at(branch.target))];
      if (!arch::redirect(copy_.bytes_at(elf_.file_offset(branch.address), branch.size),
                          branch.address, stub))
        fail("{}: too large for \"deep\" to rebind its calls", elf_.path());
    }
    return slots;
  }

  std::string renumbered(std::span<const Elf64_Rela> old) {
    if (old.empty()) return {};
    return std::string(text_of(copy_.bytes_at(offset_of(old.data()), old.size_bytes())));
  }

  // Those of symbols come after the relative ones that DT_RELACOUNT counts, and before any IFUNC
  // resolver runs. Those of IFUNCs come last of all, since a resolver may call through the PLT.
  void add_relocations(const std::vector<Elf64_Rela>& added) {
    std::string of_symbols;
    std::string of_ifuncs;
    for (const Elf64_Rela& relocation : added)
      (arch::relocation_kind(relocation) == RelocationKind::ifunc ? of_ifuncs : of_symbols) +=
          record_text(relocation);

    std::string table = renumbered(elf_.relocations());
    const size_t relative_count =
        std::min(elf_.dynamic_value(DT_RELACOUNT).value_or(0), elf_.relocations().size());
    table.insert(relative_count * sizeof(Elf64_Rela), of_symbols);
    if (elf_.plt_relocations().empty()) {
      table += of_ifuncs;
    } else if (!of_ifuncs.empty()) {
      const std::string plt_table = renumbered(elf_.plt_relocations()) + of_ifuncs;
      add_table(DT_JMPREL, plt_table);
      set_tag(DT_PLTRELSZ, plt_table.size());
    }
    if (table.empty()) return;
    add_table(DT_RELA, table);
    set_tag(DT_RELASZ, table.size());
    set_tag(DT_RELAENT, sizeof(Elf64_Rela));
  }

  // gdb reads DT_DEBUG's value at the address that the original file gives it. ld.so fills the last
  // such entry, so more of them can serve as padding.
  void keep_debug_entry_in_place(std::vector<Elf64_Dyn>& entries) const {
    const auto address = elf_.dynamic_entry_address(DT_DEBUG);
    if (!address) return;
    const size_t index = (*address - elf_.segment(PT_DYNAMIC)->p_vaddr) / sizeof(Elf64_Dyn);
    const Elf64_Dyn debug{DT_DEBUG, {0}};
    std::erase_if(entries, [](const Elf64_Dyn& entry) { return entry.d_tag == DT_DEBUG; });
    entries.resize(std::max(entries.size(), index), debug);
    entries.insert(entries.begin() + static_cast<ptrdiff_t>(index), debug);
  }

  // It stays in place where it fits, because code may reach it through _DYNAMIC.
  void write_dynamic_section() {
    std::vector<Elf64_Dyn> entries;
    entries.reserve(tables_.needed.size() + dynamic_.size());
    for (const uint32_t name : tables_.needed) entries.push_back({DT_NEEDED, {name}});
    entries.insert(entries.end(), dynamic_.begin(), dynamic_.end());
    keep_debug_entry_in_place(entries);
    std::string section = encode_dynamic_entries(entries);
    const Elf64_Phdr& old = *elf_.segment(PT_DYNAMIC);
    if (section.size() <= old.p_filesz) {
      section.resize(old.p_filesz);
      copy_.put(old.p_offset, section);
      return;
    }
    const uint64_t start = append_segment(section, PF_R | PF_W);
    copy_.move_segment(PT_DYNAMIC, start, copy_.address_of(start), section.size());
    move_section(old.p_vaddr, start, section.size());
  }

  const ElfModule& elf_;
  const TableEdit& edit_;
  ViewSymbolTables tables_;
  ModuleCopy copy_;
  std::vector<Elf64_Dyn> dynamic_;  // but for DT_NEEDED
};

}  // namespace

std::string write_tables(const ElfModule& elf, const TableEdit& edit) {
  return ViewWriter(elf, edit).write();
}

}  // namespace omos::modules

// Appends up to three segments to a copy of a file: stubs for rebound calls; their slots, with the
// dynamic section if it has outgrown its place; and the tables, with the program headers.
#include "server/emit/views/table_writer.h"

#include <algorithm>
#include <optional>

#include "server/emit/views/symbol_table.h"

namespace omos::modules {
namespace {

constexpr size_t stub_size = x86_64::trampoline_size;

class TableWriter {
 public:
  TableWriter(const ElfModule& elf, const TableEdit& edit)
      : elf_(elf),
        edit_(edit),
        tables_(encode_symbols(elf, edit)),
        file_(text_of(elf.bytes())),
        segments_(elf.segments()) {
    uint64_t end = 0;
    for (const Elf64_Phdr& segment : segments_)
      if (segment.p_type == PT_LOAD) end = std::max(end, segment.p_vaddr + segment.p_memsz);
    file_.resize(align_up(file_.size(), page_size));
    bias_ = align_up(end, page_size) - file_.size();
    for (const Elf64_Dyn& entry : elf.dynamic_entries())
      if (entry.d_tag != DT_NEEDED && entry.d_tag != DT_HASH &&
          !edit.dropped_tags.contains(entry.d_tag))
        dynamic_.push_back(entry);
  }

  std::string write() && {
    renumber_relocations(elf_.relocations(), R_X86_64_GLOB_DAT);
    renumber_relocations(elf_.plt_relocations(), R_X86_64_JUMP_SLOT);
    const std::string slot_relocations = add_stubs();

    const uint64_t start = open_segment();
    // Room for the headers of this segment and of a moved dynamic section's.
    const uint64_t headers = append(std::string((segments_.size() + 2) * sizeof(Elf64_Phdr), '\0'));
    add_tables();
    if (!slot_relocations.empty()) add_relocations(slot_relocations);
    close_segment(start, PF_R);
    write_dynamic_section();
    write_program_headers(headers);
    return std::move(file_);
  }

 private:
  uint64_t offset_of(uint64_t address) const {
    return elf_.bytes_at(address, 1).data() - elf_.bytes().data();
  }
  void put(uint64_t offset, std::string_view bytes) {
    slice(bytes_of(file_), offset, bytes.size());
    file_.replace(offset, bytes.size(), bytes);
  }

  // Returns the offset.
  uint64_t append(std::string_view bytes) {
    file_.resize(align_up(file_.size(), 8));
    file_ += bytes;
    return file_.size() - bytes.size();
  }
  uint64_t open_segment() {
    file_.resize(align_up(file_.size(), page_size));
    return file_.size();
  }
  void close_segment(uint64_t start, uint32_t flags) {
    const uint64_t size = file_.size() - start;
    const auto last_load =
        std::find_if(segments_.rbegin(), segments_.rend(),
                     [](const Elf64_Phdr& header) { return header.p_type == PT_LOAD; });
    segments_.insert(last_load.base(),
                     {PT_LOAD, flags, start, start + bias_, start + bias_, size, size, page_size});
  }
  void move_segment(uint32_t type, uint64_t offset, uint64_t size) {
    for (Elf64_Phdr& segment : segments_)
      if (segment.p_type == type)
        segment = {type, segment.p_flags, offset, offset + bias_, offset + bias_, size, size, 8};
  }

  // The linker and binutils go by the section headers.
  void move_section(std::optional<uint64_t> address, uint64_t offset, uint64_t size) {
    for (size_t i = 1; i < elf_.sections().size(); ++i) {
      Elf64_Shdr header = elf_.sections()[i].header;
      if (header.sh_addr != address || header.sh_size == 0 || header.sh_type == SHT_NOBITS)
        continue;
      header.sh_addr = offset + bias_;
      header.sh_offset = offset;
      header.sh_size = size;
      if (size == 0) header = {.sh_name = header.sh_name};
      if (header.sh_type == SHT_DYNSYM) header.sh_info = tables_.local_count;
      if (header.sh_type == SHT_GNU_verneed) header.sh_info = tables_.version_file_count;
      put(elf_.header().e_shoff + i * sizeof header, record_text(header));
    }
  }

  void set_tag(int64_t tag, std::optional<uint64_t> value) {
    std::erase_if(dynamic_, [&](const Elf64_Dyn& entry) { return entry.d_tag == tag; });
    if (value) dynamic_.push_back({tag, {*value}});
  }

  void add_table(int64_t tag, std::string_view table) {
    const uint64_t offset = append(table);
    set_tag(tag, table.empty() ? std::nullopt : std::optional(offset + bias_));
    move_section(elf_.dynamic_value(tag), offset, table.size());
  }

  void add_tables() {
    add_table(DT_GNU_HASH, tables_.gnu_hash);
    add_table(DT_SYMTAB, tables_.symbols);
    add_table(DT_STRTAB, tables_.strings);
    add_table(DT_VERSYM, tables_.symbol_versions);
    add_table(DT_VERNEED, tables_.needed_versions);
    move_section(elf_.dynamic_value(DT_HASH), 0, 0);
    set_tag(DT_STRSZ, tables_.strings.size());
    set_tag(DT_VERNEEDNUM, std::nullopt);
    if (tables_.version_file_count != 0) set_tag(DT_VERNEEDNUM, tables_.version_file_count);
  }

  uint64_t offset_of(const Elf64_Rela* relocation) const {
    return reinterpret_cast<const uint8_t*>(relocation) - elf_.bytes().data();
  }

  void renumber_relocations(std::span<const Elf64_Rela> table, uint32_t type_for_ifuncs) {
    for (const Elf64_Rela& old : table) {
      Elf64_Rela relocation = old;
      const uint32_t type = ELF64_R_TYPE(old.r_info);
      relocation.r_info = ELF64_R_INFO(tables_.new_index.at(ELF64_R_SYM(old.r_info)), type);
      if (type == R_X86_64_IRELATIVE && edit_.rebound.contains(old.r_addend)) {
        const uint32_t symbol = tables_.new_index[edit_.rebound.at(old.r_addend)];
        relocation = {old.r_offset, ELF64_R_INFO(symbol, type_for_ifuncs), 0};
      }
      put(offset_of(&old), record_text(relocation));
    }
  }

  // Points each rebound branch at a stub, and returns the relocations of the stubs' slots.
  std::string add_stubs() {
    if (edit_.branches.empty()) return {};
    std::map<size_t, uint64_t> positions;  // of each symbol's stub, and of its slot
    for (const x86_64::Branch& branch : edit_.branches)
      positions.try_emplace(edit_.rebound.at(branch.target), positions.size() * stub_size);
    const uint64_t stubs = open_segment();
    append(std::string(positions.size() * stub_size, '\xcc'));
    close_segment(stubs, PF_R | PF_X);
    const uint64_t slots = open_segment();
    append(std::string(positions.size() * stub_size, '\0'));
    close_segment(slots, PF_R | PF_W);

    const std::span<uint8_t> bytes(reinterpret_cast<uint8_t*>(file_.data()), file_.size());
    std::string relocations;
    for (const auto& [symbol, position] : positions) {
      const uint64_t slot = slots + position + bias_;
      x86_64::write_trampoline(bytes.subspan(stubs + position, stub_size), stubs + position + bias_,
                               slot);
      relocations += record_text(
          Elf64_Rela{slot, ELF64_R_INFO(tables_.new_index[symbol], R_X86_64_GLOB_DAT), 0});
    }
    for (const x86_64::Branch& branch : edit_.branches) {
      const uint64_t stub = stubs + positions.at(edit_.rebound.at(branch.target)) + bias_;
      if (!x86_64::redirect(bytes.subspan(offset_of(branch.address), branch.size), branch.address,
                            stub))
        fail("{}: too large for \"deep\" to rebind its calls", elf_.path());
    }
    return relocations;
  }

  // After the relative ones that DT_RELACOUNT counts, and before any IFUNC resolver runs.
  void add_relocations(const std::string& added) {
    const std::span<const Elf64_Rela> old = elf_.relocations();
    std::string table = old.empty() ? "" : file_.substr(offset_of(old.data()), old.size_bytes());
    const size_t relative_count =
        std::min(elf_.dynamic_value(DT_RELACOUNT).value_or(0), old.size());
    table.insert(relative_count * sizeof(Elf64_Rela), added);
    add_table(DT_RELA, table);
    set_tag(DT_RELASZ, table.size());
    set_tag(DT_RELAENT, sizeof(Elf64_Rela));
  }

  // It stays in place where it fits, because code may reach it through _DYNAMIC.
  void write_dynamic_section() {
    std::string section;
    for (const uint32_t name : tables_.needed) section += record_text(Elf64_Dyn{DT_NEEDED, {name}});
    for (const Elf64_Dyn& entry : dynamic_) section += record_text(entry);
    section += record_text(Elf64_Dyn{});
    const Elf64_Phdr& old = *elf_.segment(PT_DYNAMIC);
    if (section.size() <= old.p_filesz) {
      section.resize(old.p_filesz);
      put(old.p_offset, section);
      return;
    }
    const uint64_t start = open_segment();
    append(section);
    close_segment(start, PF_R | PF_W);
    move_segment(PT_DYNAMIC, start, section.size());
    move_section(old.p_vaddr, start, section.size());
  }

  void write_program_headers(uint64_t offset) {
    move_segment(PT_PHDR, offset, segments_.size() * sizeof(Elf64_Phdr));
    for (size_t i = 0; i < segments_.size(); ++i)
      put(offset + i * sizeof(Elf64_Phdr), record_text(segments_[i]));
    Elf64_Ehdr header = elf_.header();
    header.e_phoff = offset;
    header.e_phnum = segments_.size();
    put(0, record_text(header));
  }

  const ElfModule& elf_;
  const TableEdit& edit_;
  const SymbolTables tables_;
  std::string file_;
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Dyn> dynamic_;  // but for DT_NEEDED
  uint64_t bias_ = 0;               // an appended byte's address, less its offset
};

}  // namespace

std::string write_tables(const ElfModule& elf, const TableEdit& edit) {
  return TableWriter(elf, edit).write();
}

}  // namespace omos::modules

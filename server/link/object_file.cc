// Reads a relocatable object's symbol table, COMDAT groups and sections.
#include <algorithm>
#include <bit>

#include "server/link/resolve.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

bool is_debug(std::string_view name) {
  return name.starts_with(".debug") || name.starts_with(".zdebug") || name.starts_with(".stab");
}

bool is_table(uint32_t type) {
  return type == SHT_NULL || type == SHT_SYMTAB || type == SHT_STRTAB || type == SHT_RELA ||
         type == SHT_GROUP || type == SHT_SYMTAB_SHNDX;
}

class SectionReader {
 public:
  SectionReader(Linker& linker, ObjectFile& file, const std::vector<bool>& pinned)
      : linker_(linker),
        file_(file),
        elf_(file.elf),
        pinned_(pinned),
        dropped_(elf_.sections.size()) {}

  void run() {
    const size_t count = elf_.sections.size();
    for (size_t index = 1; index < count; ++index)
      if (const Elf64_Shdr header = elf_.sections[index]; header.sh_type == SHT_GROUP)
        read_group(header);
    size_t kept = 0;
    for (size_t index = 1; index < count; ++index) {
      if (!dropped_[index] && !belongs_in_output(elf_.sections[index])) dropped_[index] = true;
      kept += dropped_[index] ? 0 : 1;
    }
    file_.sections.reserve(kept);
    file_.section_at.resize(count);
    for (size_t index = 1; index < count; ++index)
      if (!dropped_[index]) add_section(index);
    for (size_t index = 1; index < count; ++index)
      if (const Elf64_Shdr header = elf_.sections[index]; header.sh_type == SHT_RELA)
        attach_relocations(header);
    share_debug_groups();
    // As in GNU ld, an object that does not say otherwise may need an executable stack.
    if (describes_stack_ || kept == 0 || std::exchange(linker_.executable_stack, true)) return;
    const LinkRequest& request = linker_.request;
    if (request.warn_of_executable_stack && !request.executable_stack && !linker_.relocatable())
      linker_.result.warnings.push_back(
          fmt::format("{} has no .note.GNU-stack section, so the stack is executable\n"
                      "  add the section, or link with -z noexecstack",
                      file_.name));
  }

 private:
  Symbol& signature_symbol(uint32_t index) {
    const Elf64_Sym raw = file_.elf_symbols.at(index, "symbol");
    if (index >= file_.first_global && !file_.input->renaming) return *file_.symbols[index];
    if (ELF64_ST_TYPE(raw.st_info) == STT_SECTION)
      return linker_.symbols.intern(elf_.name(elf_.sections[file_.section_index(index, raw)]));
    return linker_.symbols.intern(file_.strings.at(raw.st_name));
  }

  void read_group(const Elf64_Shdr& header) {
    const auto words = elf_.records<uint32_t>(header);
    if (words.size() < 2) return;
    Symbol& signature = signature_symbol(header.sh_info);
    bool pinned = false;
    for (size_t at = 1; at < words.size(); ++at) {
      if (words[at] >= dropped_.size()) fail("a group's section {} does not exist", words[at]);
      pinned |= !pinned_.empty() && pinned_[words[at]];
    }
    if (pinned) return;
    if ((words[0] & GRP_COMDAT) != 0) {
      if ((elf_.sections[words[1]].sh_flags & SHF_ALLOC) == 0)
        debug_groups_.emplace_back(&signature, words[1]);
      if (signature.names_group) {
        for (size_t at = 1; at < words.size(); ++at) dropped_[words[at]] = true;
        return;
      }
      signature.names_group = true;
    }
    if (linker_.relocatable()) file_.groups.push_back({header.sh_info, words});
  }

  // .debug_macro refers to its groups by local symbols, which must lead to the copy that is kept.
  void share_debug_groups() {
    for (const auto& [signature, index] : debug_groups_) {
      if (index == 0) continue;
      InputSection*& kept = linker_.kept_debug_groups[signature];
      if (kept == nullptr) kept = file_.section_at[index];
      if (file_.section_at[index] == nullptr) file_.section_at[index] = kept;
    }
  }

  bool belongs_in_output(const Elf64_Shdr& header) {
    if (is_table(header.sh_type)) return false;
    if (header.sh_type == SHT_REL)
      fail("it has REL relocations, which {} does not use", arch::machine.name);
    if ((header.sh_flags & SHF_EXCLUDE) != 0) return false;
    if ((header.sh_flags & SHF_LINK_ORDER) != 0 && header.sh_link >= dropped_.size())
      fail("a section is linked to section {}, which does not exist", header.sh_link);
    elf_.names.check(header.sh_name);
    if ((header.sh_flags & SHF_GROUP) != 0 && (header.sh_flags & SHF_ALLOC) != 0) return true;
    const std::string_view name = elf_.name(header);
    if (name == ".note.GNU-stack") {
      describes_stack_ = true;
      linker_.executable_stack |= (header.sh_flags & SHF_EXECINSTR) != 0;
      return false;
    }
    if (name == ".note.gnu.property") target::read_properties(elf_.contents(header), file_);
    if (name == ".note.gnu.property" || name == ".note.gnu.build-id") return false;
    if (name.starts_with(".gnu.warning") && !linker_.relocatable()) {
      std::vector<const InputFile*>& files = linker_.files_with_warnings;
      if (files.empty() || files.back() != &file_) files.push_back(&file_);
      return false;
    }
    if (name.starts_with(".gnu.linkonce.")) {  // the forerunner of COMDAT groups
      Symbol& signature = linker_.symbols.intern(name);
      const bool first = !signature.names_group;
      signature.names_group = true;
      return first;
    }
    if (linker_.request.strip != Strip::none)
      return (header.sh_flags & SHF_ALLOC) != 0 || !is_debug(name);
    if (name.starts_with(".zdebug"))
      throw FileError(fmt::format(
          "{} has debug sections in the obsolete .zdebug form\n  rebuild it with -gz=zlib",
          file_.name));
    return true;
  }

  void add_section(size_t index) {
    const Elf64_Shdr header = elf_.sections[index];
    InputSection& section = file_.sections.emplace_back();
    file_.section_at[index] = &section;
    section.file = &file_;
    section.index = index;
    section.size = header.sh_size;
    section.allocated = (header.sh_flags & SHF_ALLOC) != 0;
    section.writable = (header.sh_flags & SHF_WRITE) != 0;
    section.large = (header.sh_flags & target::large_section_flag) != 0;
    section.link_order = (header.sh_flags & SHF_LINK_ORDER) != 0 && header.sh_link != 0;
    uint64_t alignment = header.sh_addralign;
    if (header.sh_type != SHT_NOBITS) section.data = elf_.contents(header).data();
    if ((header.sh_flags & SHF_COMPRESSED) != 0) {
      if (section.allocated || section.data == nullptr)
        fail("section {} cannot be compressed", section.name());
      const auto compression = load<Elf64_Chdr>(elf_.contents(header));
      constexpr uint64_t best_ratio = 1 << 15;  // of zstd; zlib's is lower
      if (compression.ch_size / best_ratio > header.sh_size)
        fail("compressed section {} claims {} bytes", section.name(), compression.ch_size);
      section.compressed = true;
      section.size = compression.ch_size;
      alignment = compression.ch_addralign;
    }
    alignment = std::max<uint64_t>(alignment, 1);
    if (!std::has_single_bit(alignment) || alignment > (1U << 30) || section.size >> 47 != 0)
      fail("section {} has a bad size or alignment", section.name());
    section.alignment_log = std::countr_zero(alignment);
    section.is_eh_frame = section.allocated && section.data != nullptr &&
                          (header.sh_flags & SHF_EXECINSTR) == 0 && section.name() == ".eh_frame";
  }

  void attach_relocations(const Elf64_Shdr& header) {
    if (header.sh_info >= dropped_.size()) fail("relocations are for a missing section");
    InputSection* section = file_.section_at[header.sh_info];
    if (section == nullptr) return;
    section->relocations = elf_.records<Elf64_Rela>(header);
    if (section->data == nullptr && !section->relocations.empty())
      fail("section {} has relocations but no contents", section->name());
  }

  Linker& linker_;
  ObjectFile& file_;
  const ElfFile& elf_;
  const std::vector<bool>& pinned_;
  std::vector<bool> dropped_;
  std::vector<std::pair<const Symbol*, uint32_t>> debug_groups_;
  bool describes_stack_ = false;
};

}  // namespace

void open_object(ObjectFile& file) {
  const ElfFile& elf = file.elf;
  const SymbolSection table = elf.symbols(SHT_SYMTAB);
  file.elf_symbols = table.entries;
  file.strings = table.names;
  file.first_global = table.first_global;
  if (file.first_global > file.elf_symbols.size()) fail("it claims too many local symbols");
  if (elf.sections.size() >= SHN_LORESERVE)
    file.extended_indices = elf.records<uint32_t>(elf.find(SHT_SYMTAB_SHNDX));
  // Checked once here, so that the passes can index without checks.
  for (size_t index = 0; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym symbol = file.elf_symbols[index];
    if ((symbol.st_shndx == SHN_XINDEX && index >= file.extended_indices.size()) ||
        file.section_index(index, symbol) >= elf.sections.size())
      fail("symbol {} lies in a section that does not exist", file.strings.at(symbol.st_name));
    if ((ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) != (index < file.first_global))
      fail("symbol {} is out of order", file.strings.at(symbol.st_name));
    file.strings.check(symbol.st_name);
  }
}

void read_sections(Linker& linker, ObjectFile& file, const std::vector<bool>& pinned) {
  SectionReader(linker, file, pinned).run();
}

}  // namespace omos::linker

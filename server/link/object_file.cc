// Reads a relocatable object's symbol table, groups and sections. Nothing here depends on the other
// inputs, so any thread may do it.
#include <algorithm>
#include <bit>

#include "server/link/lto/lto.h"
#include "server/link/resolve.h"
#include "server/link/section_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

bool is_table(uint32_t type) {
  return type == SHT_NULL || type == SHT_SYMTAB || type == SHT_STRTAB || type == SHT_RELA ||
         type == SHT_GROUP || type == SHT_SYMTAB_SHNDX;
}

// Start-up code runs these, and nothing refers to them.
bool is_run_implicitly(const char* name, uint32_t type) {
  if (type == SHT_INIT_ARRAY || type == SHT_FINI_ARRAY || type == SHT_PREINIT_ARRAY) return true;
  return is_old_style_list(name) ||
         std::ranges::any_of(std::array{".init", ".fini", ".init_array", ".fini_array",
                                        ".preinit_array", ".interp"},
                             [&](std::string_view stem) {
                               return stem.ends_with("_array") ? has_stem(name, stem)
                                                               : name == stem;
                             });
}

class SectionReader {
 public:
  SectionReader(const Linker& linker, ObjectFile& file)
      : linker_(linker), file_(file), elf_(file.elf), count_(elf_.sections.size()) {}

  void run() {
    size_t sections = 0;
    size_t groups = 0;
    for (const Elf64_Shdr header : elf_.sections) {
      sections += is_table(header.sh_type) ? 0 : 1;
      groups += header.sh_type == SHT_GROUP ? 1 : 0;
    }
    file_.sections.reserve(sections);
    file_.groups.reserve(groups);
    file_.section_at.resize(count_);
    for (uint32_t index = 1; index < count_; ++index)
      if (const Elf64_Shdr header = elf_.sections[index]; !is_table(header.sh_type))
        read_section(index, header);
    for (uint32_t index = 1; index < count_; ++index) {
      const Elf64_Shdr header = elf_.sections[index];
      if (header.sh_type == SHT_RELA) attach_relocations(header);
      if (header.sh_type == SHT_GROUP) read_group(index, header);
    }
  }

 private:
  void read_group(uint32_t index, const Elf64_Shdr& header) {
    SectionGroup group{index, header.sh_info, elf_.records<uint32_t>(header)};
    if (group.words.size() < 2) return;
    file_.elf_symbols.at(group.signature, "symbol");
    InputSection* first = nullptr;
    for (size_t number = 0; number < group.size(); ++number) {
      const uint32_t member = group.member(number);
      if (member >= count_) fail("a group's section {} does not exist", member);
      InputSection* section = file_.section_at[member];
      if (section == nullptr || !section->is_collectable()) continue;
      if (first == nullptr) (first = section)->next_in_group = member;
      section->next_in_group = std::exchange(first->next_in_group, member);
    }
    group.loaded = (elf_.sections[group.member(0)].sh_flags & SHF_ALLOC) != 0;
    file_.groups.push_back(group);
  }

  // Some sections only tell the linker something.
  bool belongs_in_output(std::string_view name, const Elf64_Shdr& header) {
    file_.has_lto_code |= name.starts_with(".gnu.lto_.symtab");
    if ((header.sh_flags & SHF_EXCLUDE) != 0) return false;
    if (name == ".note.GNU-stack") {
      if (file_.stack != ObjectFile::Stack::executable) file_.stack = ObjectFile::Stack::plain;
      if ((header.sh_flags & SHF_EXECINSTR) != 0) file_.stack = ObjectFile::Stack::executable;
      return false;
    }
    if (name == ".note.gnu.property") target::read_properties(elf_.contents(header), file_);
    if (name == ".note.gnu.property" || name == ".note.gnu.build-id") return false;
    if (name.starts_with(".gnu.warning") && !linker_.relocatable()) {
      file_.has_warnings = true;
      return false;
    }
    if (linker_.request.strip != Strip::none)
      return (header.sh_flags & SHF_ALLOC) != 0 || !is_debug_name(name);
    if (name.starts_with(".zdebug"))
      fail("its debug sections have the obsolete .zdebug form; use -gz=zlib");
    return true;
  }

  void read_section(uint32_t index, const Elf64_Shdr& header) {
    if (header.sh_type == SHT_REL)
      fail("it has REL relocations, which {} does not use", arch::machine.name);
    if ((header.sh_flags & SHF_LINK_ORDER) != 0 && header.sh_link >= count_)
      fail("a section is linked to section {}, which does not exist", header.sh_link);
    elf_.names.check(header.sh_name);
    const bool ordinary = (header.sh_flags & (SHF_ALLOC | SHF_TLS | SHF_EXCLUDE)) == SHF_ALLOC &&
                          (header.sh_type == SHT_PROGBITS || header.sh_type == SHT_NOBITS);
    if (const uint8_t stem = ordinary ? stem_of(elf_.names.unchecked(header.sh_name)) : 0) {
      add_section(index, header).stem = stem;
      return;
    }
    const std::string_view name = elf_.name(header);
    if (!belongs_in_output(name, header)) return;
    InputSection& section = add_section(index, header);
    const bool constant =
        section.allocated() && section.data != nullptr && !section.has(SHF_EXECINSTR);
    section.is_eh_frame = constant && name == ".eh_frame";
    section.is_sframe = constant && name == ".sframe";
    file_.has_sframe |= section.is_sframe;
    section.is_note = header.sh_type == SHT_NOTE;
    section.always_kept |= is_run_implicitly(section.c_name(), header.sh_type);
    // The forerunner of COMDAT groups.
    if (name.starts_with(".gnu.linkonce.") && !section.has(SHF_GROUP))
      file_.groups.push_back({index});
  }

  InputSection& add_section(uint32_t index, const Elf64_Shdr& header) {
    InputSection& section = file_.sections.emplace_back();
    file_.section_at[index] = &section;
    section.file = &file_;
    section.index = index;
    section.size = header.sh_size;
    section.flags = header.sh_flags;
    section.large = section.has(target::large_section_flag);
    section.link_order = section.has(SHF_LINK_ORDER) && header.sh_link != 0;
    file_.has_link_order |= section.link_order;
    section.always_kept = section.has(SHF_GNU_RETAIN);
    uint64_t alignment = header.sh_addralign;
    if (header.sh_type != SHT_NOBITS) section.data = elf_.contents(header).data();
    if (section.has(SHF_COMPRESSED)) {
      if (section.allocated() || section.data == nullptr)
        fail("section {} cannot be compressed", section.name());
      const auto compression = load<Elf64_Chdr>(elf_.contents(header));
      constexpr uint64_t best_ratio = 1 << 15;  // of zstd; zlib's is lower
      if (compression.ch_size / best_ratio > header.sh_size)
        fail("compressed section {} claims {} bytes", section.name(), compression.ch_size);
      section.size = compression.ch_size;
      alignment = compression.ch_addralign;
    }
    alignment = std::max<uint64_t>(alignment, 1);
    if ((alignment & (alignment - 1)) != 0 || alignment > (1U << 30) || section.size >> 47 != 0)
      fail("section {} has a bad size or alignment", section.name());
    section.alignment_log = std::countr_zero(alignment);
    return section;
  }

  void attach_relocations(const Elf64_Shdr& header) {
    if (header.sh_info >= count_) fail("relocations are for a missing section");
    InputSection* section = file_.section_at[header.sh_info];
    if (section == nullptr) return;
    section->relocations = elf_.records<Elf64_Rela>(header);
    if (section->data == nullptr && !section->relocations.empty())
      fail("section {} has relocations but no contents", section->name());
  }

  const Linker& linker_;
  ObjectFile& file_;
  const ElfFile& elf_;
  size_t count_;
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

std::unique_ptr<ObjectFile> read_object(Linker& linker, const ElfFile& elf) {
  auto file = std::make_unique<ObjectFile>(&linker.arena);
  file->elf = elf;
  open_object(*file);
  SectionReader(linker, *file).run();
  file->symbols.resize(file->elf_symbols.size());
  return file;
}

std::string_view signature_of(const ObjectFile& file, const SectionGroup& group) {
  if (group.words.empty()) return file.elf.name(file.elf.sections[group.index]);
  const Elf64_Sym raw = file.elf_symbols[group.signature];
  if (ELF64_ST_TYPE(raw.st_info) != STT_SECTION) return file.strings.at(raw.st_name);
  return file.elf.name(file.elf.sections[file.section_index(group.signature, raw)]);
}

void make_records(Linker& linker, ObjectFile& file) {
  constexpr size_t batch = 8192;
  const size_t count = file.elf_symbols.size() - file.first_global;
  linker.workers.for_each_index(count / batch + 1, [&](size_t number) {
    const size_t first = file.first_global + number * batch;
    std::vector<std::string_view> names(std::min(batch, count - number * batch));
    for (size_t at = 0; at < names.size(); ++at) {
      const char* name = file.strings.unchecked(file.elf_symbols[first + at].st_name);
      if (const char* end = ::strchrnul(name, '@'); *end == '\0') names[at] = {name, end};
    }
    linker.symbols.try_records(names, file.symbols.data() + first);
  });
  std::vector<std::string_view> names;
  for (SectionGroup& group : file.groups) {
    if (!group.words.empty()) group.name = file.symbols[group.signature];
    if (group.name == nullptr) names.push_back(signature_of(file, group));
  }
  std::vector<Symbol*> records(names.size());
  linker.symbols.try_records(names, records.data());
  auto next = records.begin();
  for (SectionGroup& group : file.groups)
    if (group.name == nullptr) group.name = *next++;
}

}  // namespace omos::linker

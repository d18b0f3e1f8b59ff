// Finds a file's header tables, and decodes the tables whose entries vary in size or number.
#include "server/elf/elf_file.h"

#include "server/elf/symbol_encoding.h"

namespace omos {
namespace {

// Visits records that each hold the distance to the next, or 0 in the last.
template <typename T, typename Visit>
void follow_list(Bytes table, uint64_t offset, uint32_t T::* distance, const Visit& visit) {
  for (uint32_t step = 1; step != 0; offset += step) {
    const auto record = load<T>(table, offset);
    visit(record, offset);
    step = record.*distance;
  }
}

}  // namespace

ElfFile ElfFile::with_sections(Bytes file) {
  ElfFile elf(file);
  const Elf64_Ehdr& header = elf.header;
  if (header.e_shoff == 0) fail("it has no section table");
  if (header.e_shentsize != sizeof(Elf64_Shdr)) fail("its section headers have the wrong size");
  // Numbers too large for the file header are kept in section 0.
  const auto first = load<Elf64_Shdr>(file, header.e_shoff);
  const uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  if (count > file.size()) fail("it claims {} sections", count);
  elf.sections = RecordArray<Elf64_Shdr>(slice(file, header.e_shoff, count * sizeof(Elf64_Shdr)));
  const uint32_t names_index = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
  elf.names = StringTable(elf.contents(elf.sections.at(names_index, "section")));
  return elf;
}

Elf64_Shdr ElfFile::find(uint32_t section_type) const {
  // From the end, where assemblers put the tables that follow what may be a million sections.
  for (size_t index = sections.size(); index-- > 1;)
    if (sections[index].sh_type == section_type) return sections[index];
  return {};
}

StringTable ElfFile::linked_strings(const Elf64_Shdr& section) const {
  return StringTable(contents(sections.at(section.sh_link, "section")));
}

SymbolSection ElfFile::symbols(uint32_t section_type) const {
  const Elf64_Shdr table = find(section_type);
  if (table.sh_type == SHT_NULL) return {};
  return {records<Elf64_Sym>(table), linked_strings(table), table.sh_info};
}

RecordArray<Elf64_Dyn> read_dynamic_entries(Bytes table) {
  const RecordArray<Elf64_Dyn> all(table);
  size_t count = 0;
  while (count < all.size() && all[count].d_tag != DT_NULL) ++count;
  return RecordArray<Elf64_Dyn>(table.first(count * sizeof(Elf64_Dyn)));
}

// Each Verdef is followed by its own name, then by those of its parents, which ld.so ignores.
// The base version only repeats the file's name, so the table is usable without that one.
void for_each_defined_version(Bytes table, const VersionVisitor& visit) {
  follow_list(table, 0, &Elf64_Verdef::vd_next, [&](const Elf64_Verdef& version, uint64_t offset) {
    const uint64_t name = offset + version.vd_aux;
    if ((version.vd_flags & VER_FLG_BASE) != 0 && name + sizeof(Elf64_Verdaux) > table.size())
      return;
    visit({.name = load<Elf64_Verdaux>(table, name).vda_name,
           .index = static_cast<uint16_t>(version.vd_ndx & ~hidden_version),
           .flags = version.vd_flags});
  });
}

// A list of libraries, each with a list of versions.
void for_each_needed_version(Bytes table, const VersionVisitor& visit) {
  follow_list(table, 0, &Elf64_Verneed::vn_next, [&](const Elf64_Verneed& need, uint64_t offset) {
    follow_list(table, offset + need.vn_aux, &Elf64_Vernaux::vna_next,
                [&](const Elf64_Vernaux& version, uint64_t) {
                  visit({version.vna_name, need.vn_file,
                         static_cast<uint16_t>(version.vna_other & ~hidden_version),
                         version.vna_flags, (version.vna_other & hidden_version) != 0});
                });
  });
}

// A note is a header, its owner's name, and its contents.
void for_each_gnu_note(Bytes notes, uint32_t type, const std::function<void(Bytes)>& visit) {
  constexpr std::string_view gnu{ELF_NOTE_GNU, sizeof ELF_NOTE_GNU};
  const uint64_t alignment = type == NT_GNU_PROPERTY_TYPE_0 ? 8 : 4;
  for (uint64_t offset = 0; offset < notes.size();) {
    const auto header = load<Elf64_Nhdr>(notes, offset);
    const uint64_t owner = offset + sizeof header;
    const uint64_t contents = align_up(owner + header.n_namesz, alignment);
    if (header.n_type == type && text_of(slice(notes, owner, header.n_namesz)) == gnu)
      visit(slice(notes, contents, header.n_descsz));
    offset = align_up(contents + header.n_descsz, alignment);
  }
}

// An even entry is an address. An odd one has a bit for each of the next 63 words.
std::vector<uint64_t> read_packed_relocations(Bytes table) {
  if (table.size() % 8 != 0) fail("truncated or damaged: its DT_RELR ends in the middle of a word");
  std::vector<uint64_t> places;
  uint64_t next = 0;
  for (const uint64_t entry : RecordArray<uint64_t>(table)) {
    if (entry % 2 == 0) {
      places.push_back(entry);
      next = entry + 8;
      continue;
    }
    for (int bit = 1; bit < 64; ++bit, next += 8)
      if ((entry >> bit & 1) != 0) places.push_back(next);
  }
  return places;
}

}  // namespace omos

// perf takes a sample's file offset to the mapped file's program headers and symbol table.
#include "server/pipeline/symbol_file.h"

#include <array>

#include "base/digest.h"

namespace omos {
namespace {

enum SectionIndex : uint16_t { null, note, text, symbols, names, section_names, section_count };
constexpr std::string_view section_name_table{
    "\0.note.gnu.build-id\0.text\0.symtab\0.strtab\0.shstrtab\0", 52};

struct BuildIdNote {
  Elf64_Nhdr header{4, 20, NT_GNU_BUILD_ID};
  std::array<char, 4> owner{'G', 'N', 'U', '\0'};
  std::array<char, 20> id{};
};

struct FirstPage {
  Elf64_Ehdr header{};
  std::array<Elf64_Phdr, 2> segments{};
  BuildIdNote note;
  uint32_t padding = 0;
};

bool is_function(uint8_t type) { return type == STT_FUNC || type == STT_GNU_IFUNC; }

uint32_t name_offset(std::string_view name) { return section_name_table.find(name); }

uint64_t append(std::string& region, std::string_view data) {
  region.resize(align_up(region.size(), 8));
  const uint64_t offset = region.size();
  region += data;
  return offset;
}

}  // namespace

void SymbolFile::add(const Piece& piece, std::string_view name, Address address, uint64_t size) {
  if (!piece.range.contains(address)) return;
  symbols_ += record_text(Elf64_Sym{static_cast<uint32_t>(names_.size()),
                                    ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), STV_DEFAULT, text,
                                    piece.offset + (address - piece.range.start), size});
  names_ += name;
  names_ += '\0';
}

// A program runs whatever the state of its .symtab, so a damaged one only costs its names.
bool SymbolFile::add_full_symbol_table(const Piece& piece, Address base, Bytes file) try {
  const auto header = load<Elf64_Ehdr>(file);
  const auto section = [&](uint64_t index) {
    return load<Elf64_Shdr>(file, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  uint64_t index = 0;
  while (index < header.e_shnum && section(index).sh_type != SHT_SYMTAB) ++index;
  if (index == header.e_shnum) return false;
  const Elf64_Shdr table = section(index);
  const Elf64_Shdr strings = section(table.sh_link);
  const Bytes entries = slice(file, table.sh_offset, table.sh_size);
  const std::string_view all_names = text_of(slice(file, strings.sh_offset, strings.sh_size));
  for (uint64_t offset = 0; offset < entries.size(); offset += sizeof(Elf64_Sym)) {
    const auto symbol = load<Elf64_Sym>(entries, offset);
    if (!is_function(ELF64_ST_TYPE(symbol.st_info)) || symbol.st_shndx == SHN_UNDEF ||
        symbol.st_name >= all_names.size())
      continue;
    const std::string_view rest = all_names.substr(symbol.st_name);
    add(piece, rest.substr(0, rest.find('\0')), base + symbol.st_value, symbol.st_size);
  }
  return true;
} catch (const Error&) {
  return false;
}

// Distributions ship what they strip in files named by build id. Those are no input of the image:
// the id fixes their addresses, and a missing one only costs names.
bool SymbolFile::add_debug_file(const Piece& piece, const ImageModule& module) try {
  const std::string id = module.elf->build_id();
  if (id.empty()) return false;
  const std::string path =
      fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2));
  return exists(path) && add_full_symbol_table(piece, module.base, MappedFile(path).bytes());
} catch (const Error&) {
  return false;
}

void SymbolFile::add_functions(const Piece& piece, const ImageModule& module) {
  if (add_full_symbol_table(piece, module.base, module.elf->bytes()) ||
      add_debug_file(piece, module))
    return;
  for (const DynamicSymbol& symbol : module.elf->symbols())
    if (symbol.is_defined() && is_function(symbol.type))
      add(piece, symbol.name, module.base + symbol.value, symbol.size);
}

void SymbolFile::finish(std::string& region) const {
  const uint64_t code_size = region.size();
  constexpr uint64_t note_at = offsetof(FirstPage, note);
  std::array<Elf64_Shdr, section_count> sections{};
  sections[note] = {name_offset(".note"), SHT_NOTE, SHF_ALLOC, note_at, note_at,
                    sizeof(BuildIdNote),  0,        0,         4,       0};
  sections[text] = {name_offset(".text"),
                    SHT_PROGBITS,
                    SHF_ALLOC | SHF_EXECINSTR,
                    page_size,
                    page_size,
                    code_size - page_size,
                    0,
                    0,
                    1,
                    0};
  sections[symbols] = {name_offset(".symtab"), SHT_SYMTAB, 0, 0, append(region, symbols_),
                       symbols_.size(),        names,      1, 8, sizeof(Elf64_Sym)};
  sections[names] = {name_offset(".strtab"), SHT_STRTAB,   0, 0,
                     append(region, names_), names_.size()};
  sections[section_names] = {
      name_offset(".shstrtab"), SHT_STRTAB, 0, 0, append(region, section_name_table),
      section_name_table.size()};

  FirstPage page;
  page.header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 ET_DYN,
                 EM_X86_64,
                 EV_CURRENT,
                 0,
                 offsetof(FirstPage, segments),
                 append(region, record_text(sections)),
                 0,
                 sizeof(Elf64_Ehdr),
                 sizeof(Elf64_Phdr),
                 2,
                 sizeof(Elf64_Shdr),
                 section_count,
                 section_names};
  page.segments = {
      {{PT_LOAD, PF_R | PF_X, 0, 0, 0, code_size, code_size, page_size},
       {PT_NOTE, PF_R, note_at, note_at, note_at, sizeof(BuildIdNote), sizeof(BuildIdNote), 4}}};
  // Profilers key their symbol caches by this id, so it is drawn from the symbols.
  digest_of(std::string_view(region).substr(code_size))
      .copy(page.note.id.data(), page.note.id.size());
  std::memcpy(region.data(), &page, sizeof page);
}

}  // namespace omos

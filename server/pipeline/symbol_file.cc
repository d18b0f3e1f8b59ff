// perf takes a sample's file offset to the mapped file's program headers and symbol table.
#include "server/pipeline/symbol_file.h"

#include "base/digest.h"
#include "server/elf/elf_file.h"

namespace omos {
namespace {

constexpr uint16_t text_section = 2;  // after the note
constexpr size_t build_id_size = 20;

bool is_function(uint8_t type) { return type == STT_FUNC || type == STT_GNU_IFUNC; }

}  // namespace

void SymbolFile::add(const PlannedMapping& mapping, std::string_view name, Address address,
                     uint64_t size) {
  if (!mapping.range.contains(address)) return;
  builder_.add_global(name, {0, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), STV_DEFAULT, text_section,
                             mapping.offset + (address - mapping.range.start), size});
}

// A program runs whatever the state of its .symtab, so a damaged one only costs its names.
bool SymbolFile::add_full_symbol_table(const PlannedMapping& mapping, Address base,
                                       Bytes file) try {
  const SymbolSection table = ElfFile::with_sections(file).symbols(SHT_SYMTAB);
  for (const Elf64_Sym symbol : table.entries)
    if (is_function(ELF64_ST_TYPE(symbol.st_info)) && symbol.st_shndx != SHN_UNDEF &&
        table.names.contains(symbol.st_name))
      add(mapping, table.names.at(symbol.st_name), base + symbol.st_value, symbol.st_size);
  return !table.entries.empty();
} catch (const Error&) {
  return false;
}

// Distributions ship what they strip in files named by build id. Those are no input of the image:
// the id fixes their addresses, and a missing one only costs names.
bool SymbolFile::add_debug_file(const PlannedMapping& mapping, const ImageModule& module) try {
  const std::string id = module.elf->build_id();
  if (id.empty()) return false;
  const std::string path =
      fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2));
  return exists(path) && add_full_symbol_table(mapping, module.base, MappedFile(path).bytes());
} catch (const Error&) {
  return false;
}

void SymbolFile::add_functions(const PlannedMapping& mapping, const ImageModule& module) {
  if (add_full_symbol_table(mapping, module.base, module.elf->bytes()) ||
      add_debug_file(mapping, module))
    return;
  for (const DynamicSymbol& symbol : module.elf->definitions())
    if (is_function(symbol.type))
      add(mapping, symbol.name, module.base + symbol.value, symbol.size);
}

std::string SymbolFile::finish(uint64_t code_end) {
  constexpr uint64_t note = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr);
  constexpr uint64_t note_size = note_contents_offset + build_id_size;
  std::string file(page_size, '\0');
  builder_.add_section(".note.gnu.build-id",
                       {0, SHT_NOTE, SHF_ALLOC, note, note, note_size, 0, 0, 4});
  builder_.add_section(".text", {0, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, page_size, page_size,
                                 code_end - page_size, 0, 0, 1});
  builder_.finish(file, ET_DYN,
                  {{PT_LOAD, PF_R | PF_X, 0, 0, 0, code_end, code_end, page_size},
                   {PT_NOTE, PF_R, note, note, note, note_size, note_size, 4}},
                  code_end - page_size);
  // Profilers key their symbol caches by this id, so it is drawn from the symbols.
  const std::string id = digest_of(std::string_view(file).substr(page_size));
  file.replace(note, note_size, encode_note("GNU", NT_GNU_BUILD_ID, id.substr(0, build_id_size)));
  return file;
}

}  // namespace omos

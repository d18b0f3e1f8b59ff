// Objects that hold a compiler's intermediate code, and their compilation.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

struct LtoSymbol {
  std::string_view name;
  bool defined = false;
  bool weak = false;  // also a member of a COMDAT group
  bool common = false;
  uint8_t visibility = STV_DEFAULT;
  // How GCC's resolution file names it.
  uint32_t slot = 0;
  std::string_view table_id;
};

struct LtoFile : InputFile {
  FileKind kind = FileKind::llvm_bitcode;
  Bytes bytes;
  std::vector<LtoSymbol> listed;
  std::vector<Symbol*> symbols;  // one for each of `listed`
};

bool is_bitcode(Bytes bytes);
// Whether GCC's object holds no machine code. A fat one is linked as an ordinary object.
bool is_slim_lto(const ObjectFile& file);
// Nothing if the bitcode was written without a symbol table.
std::optional<std::vector<LtoSymbol>> bitcode_symbols(Bytes bytes);
std::string bitcode_major_version(Bytes bytes);  // empty if unknown
std::vector<LtoSymbol> gcc_lto_symbols(const ElfFile& elf);

void add_lto_file(Linker& linker, LtoFile& file);
// Optimises files of one kind together, knowing what the rest of the link uses. Returns objects.
std::vector<Bytes> compile_together(Linker& linker, const std::vector<LtoFile*>& files);
// Compiles one file and keeps all of its symbols, so that a renaming can apply to them.
std::vector<Bytes> compile_alone(Linker& linker, LtoFile& file);

}  // namespace omos::linker

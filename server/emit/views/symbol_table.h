// Encodes dynamic symbols, with the string, hash and version tables that go with them.
#pragma once

#include <string>
#include <vector>

#include "server/elf/encoders.h"
#include "server/emit/views/table_writer.h"

namespace omos::modules {

struct ViewSymbolTables {
  StringTableBuilder strings;  // opens with the file's own, so DT_VERDEF and DT_SONAME stay valid
  std::string symbols;
  std::string gnu_hash;
  std::string symbol_versions;  // empty if no version is left
  std::string needed_versions;
  uint32_t version_file_count = 0;
  uint32_t local_count = 0;
  std::vector<uint32_t> new_index;  // of each of TableEdit::symbols
  std::vector<uint32_t> needed;     // offsets into `strings`
};

ViewSymbolTables encode_symbols(const ElfModule& elf, const TableEdit& edit);

}  // namespace omos::modules

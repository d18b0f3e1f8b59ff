// Writes a copy of a stock file with new dynamic tables.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/arch/branches.h"
#include "server/elf/elf_module.h"

namespace omos::modules {

struct TableEdit {
  // Relocations go on naming the same indices. A global symbol without a name is left out. Of a
  // version, only its index and its hidden bit are read.
  std::vector<DynamicSymbol> symbols;
  std::vector<std::string> needed;
  // The new name of a file in DT_VERNEED; an empty one drops the need for its versions.
  std::map<std::string, std::string> version_files;
  std::set<int64_t> dropped_tags;
  // The file's own calls of the function or IFUNC at each address go through that symbol instead.
  std::map<uint64_t, size_t> rebound;
  std::vector<arch::Branch> branches;  // to those functions
  // Each of these symbols is defined as a stub, which jumps to what the other one is bound to.
  std::map<size_t, size_t> forwarded;
  // Each of these IFUNCs is defined as a stub, which jumps to what its resolver chose.
  std::set<size_t> resolved_ifuncs;
  std::vector<SymbolVersion> added_versions;     // that it needs
  std::map<int64_t, std::string> changed_names;  // by tag, such as DT_SONAME
};

// The file's own segments keep their addresses; the tables go into new ones above them.
std::string write_tables(const ElfModule& elf, const TableEdit& edit);

}  // namespace omos::modules

// An input file, and what the operators need to know of its symbols.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/elf/elf_module.h"
#include "server/link/link.h"

namespace omos::modules {

// One name in a file, over all its versions and all of an archive's members.
struct SymbolFacts {
  bool defined = false;
  bool strong = false;       // a second strong definition is an error
  bool has_default = false;  // there is a definition that a new reference would bind to
  bool exported = false;     // other ELF modules can bind to it
  bool function = false;
  bool per_thread = false;
};

// What one dynamic symbol of a stock file is used for.
struct SymbolRole {
  // An executable's copy of a library's variable is not a definition, but a reference with storage.
  bool copy = false;
  bool definition = false;
  bool relocated = false;  // a relocation names it
  bool prebound = false;   // the file's own uses were bound to it when the file was linked
  bool exempt = false;     // out of the operators' reach: glibc's private interface, and ld.so's
};

class Unit {
 public:
  Unit(FileKind kind, std::string path, std::string real_path)
      : kind(kind), path(std::move(path)), real_path(std::move(real_path)) {}

  // An object that is in no file, and has nothing but weak definitions of these functions.
  static std::shared_ptr<Unit> with_functions(const std::set<std::string>& names);

  const FileKind kind;
  const std::string path;
  const std::string real_path;
  // The real path of each library that it needs, by DT_NEEDED name; empty if none was found.
  std::map<std::string, std::string> needs;
  // For an object that `source` compiled.
  std::string listed_source;                // its file, if that is one of a list
  std::set<std::string> runtime_libraries;  // that its flags call for, named as for -l

  bool is_stock() const { return kind == FileKind::shared_library || kind == FileKind::executable; }
  bool is_object() const { return !is_stock() && kind != FileKind::archive; }
  bool is_c_library() const { return soname() == "libc.so.6"; }
  bool is_interpreter() const;
  std::string soname() const;  // or else the file's name

  // These read the file on first use.
  const std::map<std::string, SymbolFacts>& symbols() const;  // without exempt ones
  const ElfModule& elf() const;                               // of a stock file
  const std::vector<SymbolRole>& roles() const;               // indexed as elf().symbols()

 private:
  mutable std::optional<std::map<std::string, SymbolFacts>> symbols_;
  mutable std::shared_ptr<const ElfModule> elf_;
  mutable std::vector<SymbolRole> roles_;
};

}  // namespace omos::modules

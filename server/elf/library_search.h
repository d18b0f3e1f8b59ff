// Finds the libraries that a module needs, where and in the order that ld.so does.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/inputs.h"
#include "server/elf/elf_module.h"

namespace omos {

struct SearchSettings {
  std::string library_path;  // LD_LIBRARY_PATH
  std::string folder = "/";  // the working folder, for relative paths
  std::string cache_file = "/etc/ld.so.cache";
};

struct FoundLibrary {
  std::string name;                      // as DT_NEEDED spells it
  std::string path;                      // absolute; empty if it was not found
  std::shared_ptr<const ElfModule> elf;  // null if it was not found
};

// The libraries of `root`, without it, breadth first: ld.so's global search order. The interpreter
// is among them if something needs it. A missing library is listed without a path.
std::vector<FoundLibrary> find_dependencies(const ElfModule& root, const SearchSettings& settings,
                                            InputLog& inputs);

// The path that `name` has as a DT_NEEDED of `requester`, which may be null; empty if not found.
std::string find_library(const std::string& name, const ElfModule* requester,
                         const SearchSettings& settings, InputLog& inputs);

}  // namespace omos

// What the kinds of library that are linked from objects have in common.
#pragma once

#include <optional>
#include <string>

#include "server/module/module.h"

namespace omos::modules {

struct LibraryShape {
  std::string name;  // for its file in the derived folder
  // For code that is not position-independent: absolute addresses are resolved by the link, so the
  // library works only at `base_address`.
  bool is_fixed = false;
  std::optional<uint64_t> base_address;
  std::optional<uint64_t> data_address;
  Symbolic symbolic = Symbolic::none;
  std::optional<LinkInput> further_input;
};

// What an evaluation remembers of its libraries.
struct LibraryRecords {
  bool links_into_client = false;
  std::optional<Location> needs_ld_so;             // a library that a static program cannot have
  std::map<std::string, std::string> constrained;  // real path -> name
  std::map<std::string, Range> fixed;              // by real path
  std::map<std::string, std::string> versions;     // a fixed library at its wish -> the one in use
  std::map<std::string, Location> lazy_variables;  // which no stub can stand for
  // By the path of a lazy library's stubs: what the library will ask of its client.
  std::map<std::string, std::set<std::string>> lazy_imports;
};

// Whether it is "lib-constrained", perhaps under further constraints.
bool is_constrained_library(const Node& node);

// Whether this is part of the C library or the compiler's support, which every link may hold.
bool is_runtime(const Unit& unit);
inline bool is_own_code(const Part& part) {
  return !part.unit->is_stock() && !is_runtime(*part.unit);
}

}  // namespace omos::modules

// What the kinds of library that are linked from objects have in common.
#pragma once

#include <optional>
#include <string>

#include "server/eval/module.h"

namespace omos::modules {

struct LibraryShape {
  std::string name;  // ends the name of its file
  // For code that is not position-independent: absolute addresses are resolved by the link, so the
  // library works only at `base_address`.
  bool is_fixed = false;
  std::optional<uint64_t> base_address;
  std::optional<uint64_t> data_address;
  Symbolic symbolic = Symbolic::none;
  std::optional<LinkInput> further_input;
};

// A LayoutError in a blueprint's terms. `cause` lacks the place and the remedy.
class LayoutErrorAt : public LayoutError {
 public:
  LayoutErrorAt(const Location& where, std::string_view cause, std::string_view remedy)
      : LayoutError(message_at(where, cause, remedy)), cause(cause) {}
  std::string cause;
};

// A "lib-dynamic" library. It is linked later and alone, so what it refers to cannot be rebound.
struct LazyLibrary {
  Module module;
  std::set<std::string> imports;        // of its client
  std::set<std::string> own_calls;      // its objects' own functions, which its link binds
  std::set<std::string> dynamic_calls;  // its shared libraries' own, which ld.so binds by name
};

// What an evaluation remembers of its libraries.
struct LibraryRecords {
  std::optional<Location> needs_ld_so;             // a library that a static program cannot have
  std::map<std::string, std::string> constrained;  // real path -> name
  std::map<std::string, Range> fixed;              // by real path
  std::map<std::string, std::string> versions;     // a fixed library at its wish -> the one in use
  std::map<std::string, Location> lazy_variables;  // which no stub can stand for
  std::map<std::string, LazyLibrary> lazy;         // by the path of its stubs
};

// Whether it is "lib-constrained", perhaps under further constraints.
bool is_constrained_library(const Node& node);

// Whether this is part of the C library or the compiler's support, which every link may hold.
bool is_runtime(const Unit& unit);
inline bool is_own_code(const Part& part) {
  return !part.unit->is_stock() && !is_runtime(*part.unit);
}

}  // namespace omos::modules

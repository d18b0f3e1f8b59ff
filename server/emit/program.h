// What a blueprint evaluates to: ELF files for ld.so to load, and wishes about their image.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "cache/compiler_warning.h"
#include "server/eval/evaluation.h"
#include "server/place/constraints.h"

namespace omos {

// Modules are named by the real paths of their original files; none means all.
struct Specialization {
  std::string kind;  // a switch of the pass table, such as "no-hugepages"
  std::set<std::string> modules;
};

// One use of (pass FILE [ARGS] M).
struct PluginPass {
  std::string library;  // absolute: FILE, or the shared library that was made of it
  std::string name;     // FILE as the blueprint spells it
  std::string place;    // "FILE:LINE:COLUMN" of the operator, for messages
  std::vector<std::string> arguments;
  std::set<std::string> modules;  // those of M, named as in a Specialization
};

struct Program {
  std::string executable;  // a stock file, or one linked into the state folder
  std::string name;        // argv[0]; empty for a linked program, which sees its script
  std::string identity;    // what it sees as /proc/self/exe
  // By real path: ld.so believes that it opens the original, and gets the bytes of this file. An
  // executable's view may need further libraries, by absolute path.
  std::map<std::string, std::string> views;
  bool changes_behaviour = false;  // plain execve of `executable` would be a wrong result
  std::vector<Specialization> specializations;
  std::vector<PluginPass> plugin_passes;  // in the order in which they run: the innermost first
  std::map<std::string, Constraints> constraints;  // by real path
  // The table of proto/plugin_reach.h; empty if no operator can change any plugin.
  std::string plugin_reach;
  // Sums up the expanded blueprint and the objects in it. A plugin's view fits the image only if
  // the blueprint still gives this.
  std::string graph_digest;
  std::vector<std::string> named_plugins;  // by (plugins ...); absolute
  std::vector<std::string> warnings;
  CompilerWarnings compiler_warnings;
  bool is_relinkable = false;  // its one linked file does all that its image would
};

// Thrown for a multiplex whose programs need an image each, until the request picks one.
struct SeveralPrograms : Error {
  SeveralPrograms(const std::string& place, std::vector<std::string> names,
                  const std::string& obstacle);
  std::vector<std::string> names;
  bool is_expected;  // as it is of stock programs; otherwise what() makes a warning
};

// `file` is absolute, and is a blueprint or an executable. Throws Error.
Program evaluate_program(const std::string& file, const Evaluation& evaluation);

}  // namespace omos

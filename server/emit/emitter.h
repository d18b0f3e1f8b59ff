// Turns a whole module into ELF files that ld.so can load, and that it binds as the module says.
// Each stock file whose symbols were changed gets a view: a copy with other dynamic tables. The
// objects and archives are linked into one file.
#pragma once

#include <optional>
#include <string>

#include "server/emit/evaluator.h"
#include "server/emit/views/stock_views.h"
#include "server/emit/views/symbol_resolver.h"

namespace omos::modules {

class Emitter {
 public:
  // `module` has all that it needs, and is the value of `root`.
  Emitter(Module module, const Node& root, Evaluator& evaluator);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  Program program();
  // Whether that would be one executable made of objects, and nothing else.
  bool makes_one_file() const;
  // For such a program: has `link` make that file. If it throws LayoutError, it is asked again.
  void link_program(const std::function<void(LinkRequest)>& link);
  // An ordinary file, for which `kind` is pie, shared or relocatable.
  void export_to(const std::string& output, OutputKind kind);

  // Returns its path in the store.
  std::string link_library(const LibraryShape& shape);
  // The same for dlopen: its calls stay within it. Sets `shape.symbolic` to what the code allows.
  std::string link_loadable(LibraryShape& shape);

 private:
  bool has_objects() const;
  bool has_libraries() const;
  std::string write_view(const Part& part, const TableEdit& edit) const;
  std::string needed_name(const Part& library) const;
  // `program` is null for a file that does not belong to one program.
  LinkRequest link_request(const Program* program) const;
  // Links to the request's output, or else into the store. Returns the path.
  std::string link_or_explain(const LinkRequest& request, std::string_view suffix = "linked");
  [[noreturn]] void fail_in_blueprint_terms(const Error& error, bool is_about_layout) const;
  std::string link_executable(LinkRequest request, bool may_move);
  void try_executables(LinkRequest request, bool may_move,
                       const std::function<void(const LinkRequest&)>& link);
  std::string link_for_stock_executable(LinkRequest request);
  void check_imports(const std::string& library) const;

  // library_links.cc
  void take_archives_whole(LinkRequest& request) const;
  void check_libraries() const;
  void check_library_imports(const std::string& linked) const;
  void check_lazy_library(const Part& stubs, const LazyLibrary& library,
                          const std::set<std::string>& defined) const;
  void check_fixed_library(const Part& library, Range span) const;
  // Binds an executable straight to those at fixed addresses; false if there are none.
  bool bind_to_fixed_libraries(LinkRequest& request) const;

  Module module_;
  Location where_;
  Evaluator& evaluator_;
  std::optional<SymbolResolver> resolver_;  // absent if the link changes no symbol's name
  StockViews views_;
};

// The program that `module`, the value of `graph`, stands for.
Program program_of(Module module, const Node& graph, Evaluator& evaluator);

// Whether nothing in the blueprint or the launch's variables calls for an image.
bool suits_linked_file(const Node& graph, const Evaluation& evaluation);
// Whether it has no operator that looks at symbols.
bool only_merges(const Node& graph);

// These close the sections that crti.o and crtbegin.o open.
bool ends_the_link(const LinkInput& input);

// Copies the parts' switches, plugin passes and constraints. `linked` holds the objects.
void add_wishes(const Module& module, const std::string& linked, const Evaluator& evaluator,
                Program& program);

}  // namespace omos::modules

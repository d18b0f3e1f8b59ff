// Compiles the views of a program's stock files to edits of their dynamic tables.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/emit/evaluator.h"
#include "server/emit/views/symbol_resolver.h"
#include "server/emit/views/table_writer.h"

namespace omos::modules {

struct StockViews {
  std::map<const Part*, TableEdit> edits;  // only of the files that change
  // Further names for definitions in objects: by part, then by the object's own name.
  std::map<const Part*, std::map<std::string, std::string>> object_names;
  std::set<std::string> wanted;  // what stock files ask of objects and archives
};

// The edit that changes nothing.
TableEdit identity_edit(const Unit& unit);
bool is_identity(const TableEdit& edit, const ElfModule& elf);
DynamicSymbol unversioned_copy(DynamicSymbol symbol, const std::string& name);

// Throws if the operators left a reference unbound. `where` is the blueprint's place.
StockViews compile_stock_views(const SymbolResolver& resolver, Evaluator& evaluator,
                               const Location& where);

[[noreturn]] void refuse_undefined(const Part& part, const std::string& symbol,
                                   const Location& where);

}  // namespace omos::modules

// Compiles what operators did to a plugin to an edit of its dynamic tables.
//
// A start-up file's references are resolved while its image is built. A plugin's cannot be, since
// its scope depends on how it is opened. So they only get the names that the operators left them.
//
// A function that an interposer has replaced stays in the plugin's table, with its versions, as a
// stub that jumps to the interposer. So each lookup ends in the file where it would have ended:
// through a handle, RTLD_NEXT or RTLD_DEEPBIND too.
#pragma once

#include <map>
#include <set>
#include <string>

#include "server/emit/evaluator.h"
#include "server/emit/views/table_writer.h"

namespace omos::modules {

struct PluginLinks {
  // The private name of the interposer, by the name of the plugin's function.
  std::map<std::string, std::string> interposers;
  std::set<std::string> used_by_companion;
};

TableEdit edit_plugin(const Part& plugin, const PluginLinks& links, const Module& image,
                      Evaluator& evaluator);

// Has `heir`, whose tables `edit` changes, work under the name and in the folder of `original`.
void stand_in_for(const Unit& original, const Unit& heir, const Module& image, TableEdit& edit);

}  // namespace omos::modules

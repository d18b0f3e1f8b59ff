// The libraries that flags such as -fopenmp call for, which gcc's driver adds when it links.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/eval/unit_store.h"

namespace omos::modules {

// Their names, as for -l.
std::set<std::string> runtime_libraries_for(const std::vector<std::string>& flags);

// Adds those that the module's objects call for and it lacks. This is for a module that is about to
// be linked, so each comes once, and no operator of the blueprint takes its symbols.
void add_runtime_libraries(Module& module, UnitStore& store, InputLog& inputs);

}  // namespace omos::modules

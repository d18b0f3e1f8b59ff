// What an image's global scope offers to its plugins.
#pragma once

#include <set>
#include <string>

#include "server/eval/module.h"

namespace omos::modules {

// The names that the global scope serves, whatever a plugin defines. Operators leave a plugin's
// definitions of them alone. An interposer that waits for a plugin's function is not among them.
std::set<std::string> exempt_names(const Module& image);

// Gives each such interposer a second name, which no plugin's own definition can stand in front of.
void export_interposers_to_plugins(Module& image);
// Those second names, by the first.
std::map<std::string, std::string> interposers_for_plugins(const Module& image);

}  // namespace omos::modules

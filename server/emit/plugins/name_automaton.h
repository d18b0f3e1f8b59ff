// Compiles patterns to the automaton of proto/plugin_reach.h.
#pragma once

#include <set>
#include <string>

namespace omos::modules {

// A launch::NameAutomaton with its transitions, padded to a multiple of 8 bytes. It accepts every
// name that one of the RE2 `patterns` matches. It accepts further names where expression.h is not
// exact, and where it would otherwise need too many states.
std::string compile_name_automaton(const std::set<std::string>& patterns);

}  // namespace omos::modules

// Reads and checks the operands of source, constrain and specialize that are not modules.
#pragma once

#include <string>
#include <vector>

#include "server/blueprint/graph.h"
#include "server/eval/compiler.h"
#include "server/place/constraints.h"

namespace omos::modules {

// A list's items, nested lists flattened; any other value alone.
std::vector<const Node*> items_of(const Node& value);

// One for each file of a source node, or for its text. All have the same flags.
std::vector<Compilation> compilations_of(const Node& source);

// Adds a SPEC to `constraints`; its addresses replace those already there.
void add_constraints(const Node& spec, Constraints& constraints);

// Throws unless the specialize node is well formed, and a "verified" file matches.
void check_specialization(const Node& specialize);

}  // namespace omos::modules

// The placement stage. An image is relocated once, so each module needs an address that is free in
// every process that will map it. This stage describes the modules to the placer as blocks.
#pragma once

#include <string>

#include "server/passes/plan.h"

namespace omos {

// The file in BuildRequest::state_folder in which the placer remembers its addresses.
inline std::string placement_file(const std::string& state_folder) {
  return state_folder + "/placement";
}

// Sets Plan::blocks: one for each whole module, and one for all split libraries.
void make_blocks(const Program& program, Plan& plan);

// Gives each block its start. `state_file` is as for choose_starts.
Bases place_blocks(Plan& plan, const std::string& state_file);

}  // namespace omos

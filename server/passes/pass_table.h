// The table of passes, and the switches that a blueprint's `specialize` sets for each module.
#pragma once

#include <span>
#include <string_view>

#include "server/image/image.h"

namespace omos {

struct Pass {
  std::string_view name;
  bool on_by_default = true;
  std::string_view switch_name;   // inverts the default; empty if the pass always runs
  void (*run)(Image&) = nullptr;  // null if another stage carries it out
};

// In the order in which they run.
std::span<const Pass> pass_table();

// Whether the pass called `name` is on for a module with these ImageModule::switches.
bool pass_is_on(std::string_view name, const std::set<std::string>& switches);

// The names of the switchable passes that are on for some module.
std::vector<std::string> passes_in_use(const Image& image);

}  // namespace omos

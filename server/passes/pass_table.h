// Runs the rows of the table in proto/passes.h, and sums them up for reports.
#pragma once

#include <string>
#include <vector>

#include "server/passes/stages.h"

namespace omos {

// Runs the passes of one stage in the table's order, and calls `after` with the row of each.
template <typename Stage, typename After>
void run_passes(const Stage& stage, bool is_static_program, const After& after) {
#define OMOS_RUN_PASS(pass, name, switch_name, on, fastest, statics, stages, entry, help) \
  if constexpr (((stages) & Stage::id) != 0) {                                            \
    if (row_of(Pass::pass).runs_on_static_programs || !is_static_program) {               \
      entry(stage);                                                                       \
      after(row_of(Pass::pass));                                                          \
    }                                                                                     \
  }
  OMOS_PASSES(OMOS_RUN_PASS)
#undef OMOS_RUN_PASS
}

// Says in ImageModule::left_out which passes the blueprint has switched off for the module.
void note_switched_off(ImageModule& module);

// The names of the switchable passes that are on for some module.
std::vector<std::string> passes_in_use(const Image& image);

}  // namespace omos

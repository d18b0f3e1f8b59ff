// Chooses the libraries that the split pass splits, and records why it leaves the others whole.
#pragma once

#include <vector>

#include "server/passes/split/analysis.h"
#include "server/passes/stages.h"

namespace omos {

struct ChosenLibrary {
  PlannedModule* module = nullptr;
  SplitAnalysis analysis;
};

struct SplitChoice {
  std::vector<ChosenLibrary> libraries;  // in ld.so's order; none, or at least two
  bool moves_relro = true;               // otherwise only their data moves
};

SplitChoice choose_split_libraries(const FilesStage& stage);

}  // namespace omos

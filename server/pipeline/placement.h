// Decides which modules go on huge pages, and asks the placer for addresses to match.
#pragma once

#include <map>

#include <string>

#include "server/passes/split/joining.h"

namespace omos {

struct Placement {
  Bases bases;
  // By real path: the whole huge pages that a module's leading read-only part fills, padding
  // included.
  std::map<std::string, Range> huge_code;
  JoinedArea joined;
  Range joined_huge_code;  // likewise
};

// `interpreter` is null for a static program.
Placement place_modules(const Program& program, const Survey& survey, const ModuleFile* interpreter,
                        const Joining& joining, const std::string& state_file);

}  // namespace omos

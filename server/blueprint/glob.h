// Finds the files that a pattern such as "src/**/*.c" matches.
#pragma once

#include <string>
#include <vector>

#include "base/inputs.h"

namespace omos {

// Absolute paths, sorted by their bytes. A relative pattern starts at `folder`, whose own name is
// taken literally. Everything that decides the result is noted in `inputs`.
std::vector<std::string> files_matching(const std::string& pattern, const std::string& folder,
                                        InputLog& inputs);

}  // namespace omos

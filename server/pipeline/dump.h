// Shows what each pass does to a program, for those who write or debug one.
#pragma once

#include <string>
#include <vector>

#include "server/pipeline/build.h"

namespace omos {

// Builds an image in this process, which must have one thread, and writes a text file into `folder`
// after each step: 00-files.txt, 01-split.txt and so on. A pass has one for each of its stages.
// Each holds the whole state, so that `diff` compares two steps or two builds, and then the bytes
// that this step changed. The build uses a scratch state folder and fixed addresses, and touches no
// cache; the folders in `request` are ignored.
//
// Returns the files' paths. If the build fails it throws, and leaves those of the finished steps.
std::vector<std::string> dump_passes(BuildRequest request, const std::string& folder);

}  // namespace omos

// The preinit pass: runs libraries' constructors at build time, and keeps what they leave.
#pragma once

#include <string>
#include <vector>

#include "server/capture/capture.h"

namespace omos {

// Acts on the modules that have the "preinit" switch; one that it leaves to the launch gets its
// reason in ImageModule::left_out. `variables` are those of the launch request.
void run_constructors_early(Capture& capture, ModuleFiles& files,
                            const std::vector<std::string>& variables);

}  // namespace omos

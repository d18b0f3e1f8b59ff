// Passes that users write: (pass FILE [ARGS] M).
//
// Operators change which definition a name is bound to, and nothing else. A plugin pass can change
// any byte of the relocated program. It is a shared library, written against omos-pass.h, and runs
// in a child of the build worker, so that it cannot damage the image except through checked calls.
#pragma once

#include <functional>
#include <string_view>

#include "server/capture/module_file.h"
#include "server/emit/program.h"
#include "server/image/image.h"

namespace omos {

// Runs Program::plugin_passes: after bind, and before direct-calls, skip-empty and preinit. Where
// one of those would contradict what was written, this changes ImageModule::switches and gives the
// reason in ImageModule::left_out. The libraries that a pass needs and the files that it reads are
// noted in `files` as inputs of the image.
void run_plugin_passes(Image& image, const Program& program,
                       const std::function<void(std::string_view stage)>& progress,
                       ModuleFiles& files);

}  // namespace omos

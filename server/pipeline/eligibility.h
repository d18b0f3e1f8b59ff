// The first stage. Some programs cannot run from an image, because the kernel must start them or
// because they would notice. They are turned away before any work is spent; each check throws a
// Refusal.
#pragma once

#include "server/capture/module_file.h"
#include "server/emit/program.h"

namespace omos {

const ModuleFile& open_executable(const Program& program, ModuleFiles& files);
const ModuleFile& open_interpreter(const ModuleFile& executable, ModuleFiles& files);
void refuse_sanitizer_runtime(const ModuleFile& module);

}  // namespace omos

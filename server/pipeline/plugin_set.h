// Builds a set of prelinked plugins: a plan (proto/plugin_plan.h), and regions of their code.
#pragma once

#include "server/capture/module_file.h"
#include "server/pipeline/build.h"

namespace omos {

// `names` is the value of launch::plugin_set_variable. The manifest ends in the ids of the files
// with which the set's openings start, and the report is a control::PluginList.
BuiltImage build_plugin_set(std::string_view names, const BuildRequest& request, ModuleFiles& files,
                            InputLog& inputs);

}  // namespace omos

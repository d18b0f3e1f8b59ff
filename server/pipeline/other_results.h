// The results of a build that are no program's memory.
#pragma once

#include "server/emit/loadable.h"
#include "server/pipeline/build.h"

namespace omos {

// Has the loader pick one of a multiplex's programs, and ask again.
BuiltImage program_list_image(const std::vector<std::string>& names);
// For libomos: each file is a region.
BuiltImage loadable_image(const Loadable& loadable, const std::string& output_folder);

// For a set of plugins, or a plugin's view: `answer` follows an empty launch::Manifest.
BuiltImage plugin_result(std::string_view answer);

// `wanted` is the value of launch::plugin_view_variable.
BuiltImage plugin_view_image(std::string_view wanted, const std::string& blueprint,
                             const Evaluation& evaluation);

}  // namespace omos

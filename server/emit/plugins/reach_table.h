// Makes the table of proto/plugin_reach.h.
#pragma once

#include <string>

#include "server/eval/module.h"

namespace omos::modules {

// Empty if the image's operators can change no plugin.
std::string plugin_reach_of(const Module& image);

}  // namespace omos::modules

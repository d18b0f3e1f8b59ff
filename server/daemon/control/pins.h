// pins.json, beside the configuration file. It is the user's data, and several daemons may share
// it.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "server/daemon/config/config.h"

namespace omos::daemon {

using Pins = std::set<std::string>;

Pins read_pins(const Config& config);
// Reads, changes and writes them under a lock. Returns the result.
Pins change_pins(const Config& config, const std::function<void(Pins&)>& change);

}  // namespace omos::daemon

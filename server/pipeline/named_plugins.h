// Foresees how a program will open the plugins that its blueprint names with (plugins ...).
#pragma once

#include "base/inputs.h"
#include "proto/records.pb.h"

namespace omos {

// As a process would report them, for each of the usual modes of dlopen. A wrong guess costs only
// the time until the real opening has been learned.
records::PluginOpenings foresee_openings(const records::PluginHost& host, InputLog& inputs);

}  // namespace omos

// Asks the daemon about the image of a FILE operand.
#pragma once

#include <string>

#include "client-lib/control/client.h"
#include "client-lib/omosctl/command.h"
#include "proto/control.pb.h"

namespace omos {

// The file that a launch would name, with the call's --with applied.
std::string file_of(const CommandCall& call, const std::string& operand);
// These two build the image if need be, with progress. The first also prints the warnings.
control::BuildReport request_build(const std::string& file, Tier tier = Tier::full);
control::ImageDescription request_description(const std::string& file);
[[noreturn]] void throw_refusal(const control::ReportedRefusal& refusal);

}  // namespace omos

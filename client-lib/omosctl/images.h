// Asks the daemon about the image of a FILE operand.
#pragma once

#include <json/value.h>

#include <string>

#include "client-lib/omosctl/command.h"

namespace omos {

// The file that a launch would name, with the call's --with applied.
std::string file_of(const Invocation& call, const std::string& operand);
// These two build the image if need be, with progress. The first also prints the warnings.
Json::Value build_reply(const std::string& file);
Json::Value image_report(const std::string& file);

}  // namespace omos

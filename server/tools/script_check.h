// Finds out why the kernel would not start a blueprint by its `#!` line.
#pragma once

#include <string>

namespace omos::tools {

// The cause and its remedy. Empty if the line is sound, or the file has none.
std::string script_line_fault(const std::string& blueprint);

}  // namespace omos::tools

// Reads, with LIEF, what decides how much work it takes to load an ELF file.
#pragma once

#include <json/value.h>

#include <string>

namespace omos {

// The object that `omosctl inspect --json` prints for one file. Throws unless the file is a whole
// ELF file for this machine.
Json::Value summarize_elf(const std::string& path);

}  // namespace omos

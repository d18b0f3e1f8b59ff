// Makes relocatable objects of files that are not linked as they are.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace omos::linker {

// A file's bytes as .data, marked by _binary_PATH_start, _binary_PATH_end and _binary_PATH_size.
std::string object_of_raw_data(std::string path, Bytes data);

// The global definitions of a linked file, as absolute symbols, for --just-symbols.
std::string object_of_addresses(const std::string& path, Bytes file);

// An object for another little-endian machine, as one for this, if it has no relocations. objcopy
// makes such objects of data.
std::optional<std::string> object_of_foreign_data(Bytes file);

}  // namespace omos::linker

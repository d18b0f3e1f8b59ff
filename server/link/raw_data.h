// Makes a relocatable object of any file, as --format=binary asks.
#pragma once

#include <string>

#include "base/bytes.h"

namespace omos::linker {

// A file's bytes as .data, marked by _binary_PATH_start, _binary_PATH_end and _binary_PATH_size.
std::string object_of_raw_data(std::string path, Bytes data);

}  // namespace omos::linker

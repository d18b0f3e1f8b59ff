// Writes an entry's dependencies in the form that a launching process checks: proto/input_list.h.
#pragma once

#include <string>

#include "cache/entry.h"

namespace omos::cache {

std::string encode_input_list(const Entry& entry);

}  // namespace omos::cache

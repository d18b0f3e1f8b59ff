// SHA-256 digests, as 64 hexadecimal digits.
#pragma once

#include <string>

#include "base/bytes.h"

namespace omos {

std::string digest_of(Bytes bytes);
inline std::string digest_of(std::string_view text) { return digest_of(bytes_of(text)); }
std::string digest_of_file(const std::string& path);

}  // namespace omos

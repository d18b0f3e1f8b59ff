// SHA-256 digests, as 64 hexadecimal digits.
#pragma once

#include <functional>
#include <string>

#include "base/bytes.h"

namespace omos {

std::string digest_of(Bytes bytes);
inline std::string digest_of(std::string_view text) { return digest_of(bytes_of(text)); }
// Of all that `produce` passes to the function that it is given.
std::string digest_of_stream(const std::function<void(const std::function<void(Bytes)>&)>& produce);
std::string digest_of_file(const std::string& path);

}  // namespace omos

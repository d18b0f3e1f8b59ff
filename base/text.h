// Small string helpers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace omos {

// The non-empty pieces between any of the `separators`.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
// Editors on Windows put a byte order mark before UTF-8, and before UTF-16.
std::string_view without_byte_order_mark(std::string_view text);
bool is_utf16(std::string_view text);
// A C++ symbol as its source spells it; any other name unchanged.
std::string demangled(std::string_view symbol);

// Removes a string and its NUL from the front of a message. Throws if there is no NUL.
std::string take_string(std::string_view& message);

}  // namespace omos

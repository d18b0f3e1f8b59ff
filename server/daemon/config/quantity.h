// Sizes, times and counts as people write them: "1.5 GB", "1h30m", "2 weeks".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace omos {

enum class Quantity { size, time, count };

// The greatest value that parse_quantity gives.
uint64_t most_of(Quantity quantity);
// In bytes or seconds, from text in lower case. A fraction of one is rounded, but never to 0.
// Throws an Error that says how to write it.
uint64_t parse_quantity(Quantity quantity, std::string_view text);
// With the greatest unit that gives a whole number, as in "1536M".
std::string spell_quantity(Quantity quantity, uint64_t value);

}  // namespace omos

// Reads an RE2 pattern into a tree over bytes, since RE2 shows neither its tree nor its automata.
// The tree matches every name that the pattern does. It is exact for names of printable ASCII,
// except that \b, \B, and ^ and $ under (?m), always hold.
#pragma once

#include <bitset>
#include <optional>
#include <string_view>
#include <vector>

namespace omos::modules {

using ByteSet = std::bitset<256>;

struct Expression {
  enum class Kind { byte, sequence, choice, repeat, start_of_name, end_of_name };

  Kind kind = Kind::sequence;
  std::vector<Expression> operands;
  ByteSet bytes;               // for Kind::byte
  size_t least = 0;            // for Kind::repeat
  std::optional<size_t> most;  // likewise
};

// RE2 must have accepted `pattern`. Nothing if it has rare syntax, such as \p or \Q, or other
// characters than ASCII.
std::optional<Expression> read_expression(std::string_view pattern);

}  // namespace omos::modules

// Compares 32 places at a time with AVX2, or else with twice as many instructions of SSE2.
#include "server/arch/byte_search.h"

#include <algorithm>
#include <cstring>

namespace omos::arch {
namespace {

using Block [[gnu::vector_size(32)]] = char;
using Words [[gnu::vector_size(32)]] = uint64_t;

// The start of the first block from `at` on that has a match, or of the rest that fills no block.
[[gnu::always_inline]] inline size_t skip_blocks(Bytes bytes, size_t at, const Triples& triples) {
  for (; at + sizeof(Block) + 2 <= bytes.size(); at += sizeof(Block)) {
    Block first;
    Block second;
    Block third;
    std::memcpy(&first, &bytes[at], sizeof first);
    std::memcpy(&second, &bytes[at + 1], sizeof second);
    std::memcpy(&third, &bytes[at + 2], sizeof third);
    Block matches{};
#pragma GCC unroll 8
    for (const Triple& triple : triples)
      matches |= (first == triple[0]) & (second == triple[1]) & (third == triple[2]);
    const auto words = reinterpret_cast<Words>(matches);
    if ((words[0] | words[1] | words[2] | words[3]) != 0) break;
  }
  return at;
}

[[gnu::target("avx2")]] size_t skip_blocks_with_avx2(Bytes bytes, size_t at,
                                                     const Triples& triples) {
  return skip_blocks(bytes, at, triples);
}

}  // namespace

std::vector<size_t> find_triples(Bytes bytes, const Triples& triples) {
  const bool has_avx2 = __builtin_cpu_supports("avx2") != 0;
  std::vector<size_t> found;
  for (size_t at = 0; at + 2 < bytes.size();) {
    at = has_avx2 ? skip_blocks_with_avx2(bytes, at, triples) : skip_blocks(bytes, at, triples);
    for (const size_t end = std::min(at + sizeof(Block), bytes.size() - 2); at < end; ++at)
      for (const Triple& triple : triples)
        if (std::memcmp(&bytes[at], triple.data(), triple.size()) == 0) found.push_back(at);
  }
  return found;
}

}  // namespace omos::arch

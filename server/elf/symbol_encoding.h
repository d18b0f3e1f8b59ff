// How ELF's dynamic tables hash a name, and mark a version that is not the default.
#pragma once

#include <cstdint>
#include <string_view>

namespace omos {

constexpr uint16_t hidden_version = 0x8000;  // marks NAME@VERSION, as opposed to NAME@@VERSION

// The start of DT_GNU_HASH. Symbols before `first_hashed` are in no bucket.
struct GnuHashHeader {
  uint32_t bucket_count, first_hashed, filter_words, shift;
};

inline uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const uint8_t byte : name) hash = hash * 33 + byte;
  return hash;
}

inline uint32_t sysv_hash(std::string_view name) {
  uint32_t hash = 0;
  for (const uint8_t byte : name) {
    hash = (hash << 4) + byte;
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  return hash;
}

}  // namespace omos

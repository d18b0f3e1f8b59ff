// Bounds-checked reading of bytes from outside, and alignment.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace omos {

using Bytes = std::span<const uint8_t>;

constexpr uint64_t page_size = 4096;
constexpr uint64_t huge_page_size = 2 << 20;

// `alignment` is a power of two.
constexpr uint64_t align_down(uint64_t value, uint64_t alignment) {
  return value & ~(alignment - 1);
}
constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return align_down(value + alignment - 1, alignment);
}

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline bool lies_in(Bytes bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

inline Bytes slice(Bytes bytes, uint64_t offset, uint64_t size) {
  if (!lies_in(bytes, offset, size))
    fail("truncated or damaged: {} bytes at offset {} lie outside {}", size, offset, bytes.size());
  return bytes.subspan(offset, size);
}

template <typename T>
T load(Bytes bytes, uint64_t offset = 0) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

// The bytes of a record, for writing it out.
template <typename T>
std::string_view record_text(const T& record) {
  return {reinterpret_cast<const char*>(&record), sizeof(T)};
}

// The bytes of a table of fixed-size records, such as symbols, relocations or program headers.
template <typename T>
std::string_view records_text(const std::vector<T>& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(T)};
}

}  // namespace omos

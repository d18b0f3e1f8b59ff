// Writes a table whose first record leads to all others by launch::Slices.
#pragma once

#include <string>

#include "base/bytes.h"
#include "proto/plugin_plan.h"

namespace omos {

template <typename Head>
class SliceWriter {
 public:
  // `bytes` hold `count` records, and perhaps more that those lead to.
  template <typename Record>
  launch::Slice<Record> add_bytes(std::string_view bytes, size_t count) {
    const uint64_t offset = align_up(bytes_.size(), 8);
    if (offset + bytes.size() > INT32_MAX) fail("a table for plugins would exceed 2 GiB");
    bytes_.resize(offset);
    bytes_ += bytes;
    return {static_cast<uint32_t>(offset), static_cast<uint32_t>(count)};
  }
  template <typename Record>
  launch::Slice<Record> add(const std::vector<Record>& records) {
    return add_bytes<Record>(records_text(records), records.size());
  }
  launch::Slice<char> add_string(const std::string& text) {
    return add_bytes<char>({text.c_str(), text.size() + 1}, text.size());
  }

  std::string finish(const Head& head) && {
    bytes_.replace(0, sizeof head, record_text(head));
    return std::move(bytes_);
  }

 private:
  std::string bytes_ = std::string(sizeof(Head), '\0');
};

}  // namespace omos

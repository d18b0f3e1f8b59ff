// Reads `ar` archives, ordinary and thin.
#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace omos::linker {

struct ArchiveMember {
  std::string_view name;  // in a thin archive, a path from the archive's folder
  Bytes contents;         // empty in a thin archive
  uint64_t next = 0;      // the offset of the following member
};

struct IndexEntry {
  std::string_view symbol;
  uint64_t member = 0;  // an offset
};

bool is_archive(Bytes bytes);
bool is_thin_archive(Bytes bytes);

class Archive {
 public:
  explicit Archive(Bytes bytes);
  bool thin() const { return thin_; }
  uint64_t first_member() const { return first_member_; }
  size_t index_size() const;
  std::vector<IndexEntry> index() const;  // empty if the archive has none
  std::vector<uint64_t> members() const;  // offsets
  ArchiveMember member(uint64_t offset) const;

 private:
  Bytes bytes_;
  bool thin_;
  Bytes index_;
  size_t index_word_size_ = 4;
  std::string_view long_names_;
  uint64_t first_member_;
};

}  // namespace omos::linker

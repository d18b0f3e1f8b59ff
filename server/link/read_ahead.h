// Reads, on all threads, the files that a link will probably use.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "server/link/archive.h"
#include "server/link/state.h"

namespace omos::linker {

// Which archive members are pulled depends on the order of the inputs, so one thread must decide
// it. But a guess that ignores the order is nearly always right, and can be made in parallel: take
// the first member that defines each name that something uses. A wrong guess only costs time. What
// was not read here, or is damaged, the linking thread reads when it comes to it.
class ReadAhead {
 public:
  struct Index {
    std::vector<IndexEntry> entries;
    std::vector<Symbol*> records;  // null where none was made
  };

  ReadAhead(Linker& linker, const std::vector<LinkInput>& inputs);

  // Each gives null for what was not read, and the last two also for what was taken before.
  const Index* index(Bytes archive) const;
  std::unique_ptr<ObjectFile> take_object(Bytes bytes);
  std::unique_ptr<SharedFile> take_library(Bytes bytes);

 private:
  struct Input {
    const LinkInput* named;
    Bytes bytes;
    uint32_t first_entry = 0;  // the entries of all indices are numbered in a row
    std::optional<Archive> archive;
    Index index;
    ObjectFile* object = nullptr;
    std::unique_ptr<SharedFile> library;
  };

  void read_input(Input& input);
  void read_index(Input& input);
  ObjectFile* read_once(Bytes bytes);
  void read_member(const Input& input, uint64_t offset);
  void follow(Symbol& symbol);
  void follow_references(const ObjectFile& file);

  Linker& linker_;
  std::vector<Input> inputs_;
  std::unordered_map<const uint8_t*, size_t> input_at_;
  std::mutex lock_;
  std::unordered_set<uint64_t> members_;  // by their archive's address plus their offset
  std::unordered_map<const uint8_t*, std::unique_ptr<ObjectFile>> objects_;
  TaskGroup tasks_;
};

}  // namespace omos::linker

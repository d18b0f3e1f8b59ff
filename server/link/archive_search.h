// Pulls the archive members that define what is wanted, in GNU ld's order.
#pragma once

#include <map>
#include <tuple>

#include "server/link/read_ahead.h"

namespace omos::linker {

// Each entry of an archive's index is an offer to define a symbol. Offers are numbered from 1, in
// the order of the command line, and a symbol remembers the one that it would take.
class ArchiveSearch {
 public:
  using AddFile = std::function<void(Bytes, const InputFile& origin)>;
  ArchiveSearch(Linker& linker, const ReadAhead& read_ahead, AddFile add_file)
      : linker_(linker), read_ahead_(read_ahead), add_file_(std::move(add_file)) {}

  void add_archive(Bytes bytes, const InputFile& origin);
  void pull_members();
  // The archives so far supply nothing more, until reopen_all().
  void close_group() { first_open_offer_ = next_offer_; }
  void reopen_all();
  // Code generation adds calls, as of __modti3, that no symbol table foretold. Each goes to the
  // first archive or library after `position` that defines it.
  void prepare_for_compiled_code(size_t position);

 private:
  struct OpenArchive {
    Archive archive;
    InputFile origin;
    uint32_t first_offer;
    std::unordered_set<uint64_t>* pulled;  // shared by all mentions of one archive
    const ReadAhead::Index* index = nullptr;
  };
  struct OpenMember {
    Bytes bytes;
    InputFile origin;
  };
  // GNU ld sweeps an index until nothing more is pulled, and goes round a group likewise. Taking
  // offers in this order gives its order of members, and so of constructors, without the sweeps.
  struct PullOrder {
    uint32_t round = 0;
    uint32_t archive = 0;
    uint32_t sweep = 0;
    uint32_t offer = 0;
    Symbol* symbol = nullptr;

    bool operator<(const PullOrder& other) const {  // the earliest is on top of a priority queue
      return std::tie(round, archive, sweep, offer) >
             std::tie(other.round, other.archive, other.sweep, other.offer);
    }
  };

  OpenMember open_member(const OpenArchive& open, uint64_t offset);
  void pull(const OpenArchive& open, uint64_t offset);
  std::vector<IndexEntry> index_from_members(const OpenArchive& open);
  const ReadAhead::Index& read_index(const OpenArchive& open, std::vector<bool>& yielding);
  void offer(Symbol& symbol, bool yields);
  uint64_t member_of(const PullOrder& turn) const;
  bool initializes(const PullOrder& turn);
  PullOrder turn_of(Symbol* symbol) const;

  Linker& linker_;
  const ReadAhead& read_ahead_;
  AddFile add_file_;
  std::vector<OpenArchive> archives_;
  std::deque<ReadAhead::Index> own_indices_;
  std::map<std::pair<const uint8_t*, const SymbolRenaming*>, std::unordered_set<uint64_t>> pulled_;
  uint32_t next_offer_ = 1;
  uint32_t first_open_offer_ = 1;  // earlier ones belong to groups that have been passed
  bool past_last_input_ = false;
  PullOrder turn_;
};

}  // namespace omos::linker

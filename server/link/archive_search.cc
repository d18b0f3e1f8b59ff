// Turns archives' indices into offers, and takes those that are wanted.
#include "server/link/archive_search.h"

#include <algorithm>
#include <queue>

#include "server/link/listing.h"
#include "server/link/lto/lto.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

bool lacks_definition(const Symbol& symbol) {
  if (!symbol.wanted) return false;
  if (symbol.from_library() && (symbol.visibility != STV_DEFAULT || symbol.prefers_offer))
    return true;
  return !symbol.defined() || (symbol.rank > Rank::shared && !symbol.offer_yields);
}

// An `ar` that cannot read LTO objects lists nothing for them, or only GCC's marker.
bool is_usable(const std::vector<IndexEntry>& index) {
  return !index.empty() && index[0].symbol != "__gnu_lto_slim";
}

}  // namespace

ArchiveSearch::OpenMember ArchiveSearch::open_member(const OpenArchive& open, uint64_t offset) {
  const std::string& path = open.origin.name;
  const ArchiveMember member = reading(path, [&] { return open.archive.member(offset); });
  OpenMember opened{member.contents, open.origin};
  opened.origin.name = fmt::format("{}({})", path, member.name);
  opened.origin.from_archive = true;
  if (!open.archive.thin()) return opened;
  try {
    opened.bytes = linker_.map(path_from(folder_of(path), member.name));
  } catch (const Error& error) {
    if (error.status() != Status::not_found) throw;
    fail("thin archive {} has lost a member: {}\n  restore it, or make the archive again", path,
         error.what());
  }
  return opened;
}

void ArchiveSearch::pull(const OpenArchive& open, uint64_t offset) {
  if (!open.pulled->insert(offset).second) return;
  OpenMember member = open_member(open, offset);
  // Members lie in the order pulled, but not after the files that end .init and .eh_frame.
  if (!past_last_input_) member.origin.position = linker_.inputs.size();
  add_file_(member.bytes, member.origin);
}

std::vector<IndexEntry> ArchiveSearch::index_from_members(const OpenArchive& open) {
  std::vector<IndexEntry> index;
  for (const uint64_t offset : reading(open.origin.name, [&] { return open.archive.members(); })) {
    const OpenMember member = open_member(open, offset);
    try {
      for (ListedSymbol& symbol : symbols_in(member.bytes, member.origin.name)) {
        if (!symbol.default_version) symbol.name += "@" + symbol.version;
        if (symbol.defined) index.push_back({linker_.keep(symbol.name), offset});
      }
    } catch (const FileError&) {
      // Bitcode that cannot be read offers nothing, as in an index that `ar` made.
      if (!is_bitcode(member.bytes)) throw;
    }
  }
  return index;
}

const ReadAhead::Index& ArchiveSearch::read_index(const OpenArchive& open,
                                                  std::vector<bool>& yielding) {
  const SymbolRenaming* renaming = open.origin.input->renaming.get();
  const ReadAhead::Index* ahead = read_ahead_.index(linker_.map(open.origin.name));
  if (ahead != nullptr && renaming == nullptr && is_usable(ahead->entries)) return *ahead;
  std::vector<IndexEntry> entries = reading(open.origin.name, [&] { return open.archive.index(); });
  if (!is_usable(entries)) entries = index_from_members(open);
  ReadAhead::Index& index = own_indices_.emplace_back();
  for (const IndexEntry& entry : entries) {
    const VersionedName split(entry.symbol);
    if (renaming == nullptr) index.records.push_back(nullptr);
    for (const VisibleName& visible :
         renaming != nullptr ? renaming->definition(split.name) : std::vector<VisibleName>{}) {
      index.records.push_back(&versioned_symbol(linker_, visible.name, split));
      yielding.push_back(visible.yields);
    }
    index.entries.resize(index.records.size(), entry);
  }
  return index;
}

void ArchiveSearch::add_archive(Bytes bytes, const InputFile& origin) {
  OpenArchive& open = archives_.emplace_back(
      OpenArchive{reading(origin.name, [&] { return Archive(bytes); }), origin, next_offer_,
                  &pulled_[{bytes.data(), origin.input->renaming.get()}]});
  const auto members = [&] { return reading(origin.name, [&] { return open.archive.members(); }); };
  if (open.archive.thin())
    for (const uint64_t offset : members())
      linker_.thin_members.push_back(
          path_from(folder_of(origin.name), open.archive.member(offset).name));
  if (origin.input->whole_archive) {
    for (const uint64_t offset : members()) pull(open, offset);
    return;
  }
  std::vector<bool> yielding;
  open.index = &read_index(open, yielding);
  turn_ = {0, static_cast<uint32_t>(archives_.size() - 1)};
  const std::vector<Symbol*>& records = open.index->records;
  for (size_t at = 0; at < records.size(); ++at, ++next_offer_) {
    if (at + 16 < records.size()) __builtin_prefetch(records[at + 16], 1);
    Symbol* symbol = records[at];
    if (symbol == nullptr) {
      const std::string_view spelling = open.index->entries[at].symbol;
      const VersionedName split(spelling);
      symbol = &linker_.symbols.record(split.is_default ? split.name : spelling);
    }
    offer(*symbol, !yielding.empty() && yielding[at]);
  }
}

void ArchiveSearch::offer(Symbol& symbol, bool yields) {
  symbol.offered_twice |= symbol.offer != 0;
  if (symbol.offer >= first_open_offer_ && (yields || !symbol.offer_yields)) return;
  symbol.offer = next_offer_;
  symbol.offer_yields = yields;
  if (lacks_definition(symbol) || symbol.common) linker_.newly_wanted.push_back(&symbol);
}

void ArchiveSearch::reopen_all() {
  past_last_input_ = true;
  first_open_offer_ = 1;
  linker_.symbols.for_each([&](Symbol& symbol) {
    if (symbol.offer != 0 && lacks_definition(symbol)) linker_.newly_wanted.push_back(&symbol);
  });
}

void ArchiveSearch::prepare_for_compiled_code(size_t position) {
  for (auto open = archives_.rbegin(); open != archives_.rend(); ++open) {
    if (open->origin.position < position) break;
    if (open->index == nullptr || open->origin.input->renaming) continue;
    for (size_t at = open->index->entries.size(); at-- > 0;) {
      Symbol& symbol = linker_.symbols.record(open->index->entries[at].symbol);
      if (symbol.wanted || symbol.defined_here()) continue;
      symbol.offer = open->first_offer + at;
      symbol.prefers_offer = symbol.from_library() && symbol.file->position > open->origin.position;
    }
  }
}

uint64_t ArchiveSearch::member_of(const PullOrder& turn) const {
  const OpenArchive& open = archives_[turn.archive];
  return open.index->entries[turn.offer - open.first_offer].member;
}

// A member is pulled for a common symbol only if it gives the variable a value.
bool ArchiveSearch::initializes(const PullOrder& turn) {
  const OpenMember member = open_member(archives_[turn.archive], member_of(turn));
  for (const ListedSymbol& symbol : symbols_in(member.bytes, member.origin.name))
    if (symbol.name == turn.symbol->name())
      return symbol.defined && !symbol.common && !symbol.weak && symbol.type != STT_FUNC;
  return false;
}

ArchiveSearch::PullOrder ArchiveSearch::turn_of(Symbol* symbol) const {
  const auto after =
      std::ranges::upper_bound(archives_, symbol->offer, {}, &OpenArchive::first_offer);
  PullOrder turn{turn_.round, static_cast<uint32_t>(after - archives_.begin() - 1), 0,
                 symbol->offer, symbol};
  if (turn.archive < turn_.archive) ++turn.round;
  if (turn.archive == turn_.archive) turn.sweep = turn_.sweep + (turn.offer < turn_.offer ? 1 : 0);
  return turn;
}

void ArchiveSearch::pull_members() {
  std::priority_queue<PullOrder> turns;
  for (;;) {
    for (Symbol* symbol : linker_.newly_wanted)
      if (symbol->offer >= first_open_offer_ && (lacks_definition(*symbol) || symbol->common))
        turns.push(turn_of(symbol));
    linker_.newly_wanted.clear();
    if (turns.empty()) return;
    turn_ = turns.top();
    turns.pop();
    if (lacks_definition(*turn_.symbol) || (turn_.symbol->common && initializes(turn_)))
      pull(archives_[turn_.archive], member_of(turn_));
  }
}

}  // namespace omos::linker

// Edits a sorted list of mappings.
#include "server/image/layout.h"

#include <algorithm>
#include <utility>

namespace omos {

void Layout::add(Piece piece) {
  if (piece.range.end <= piece.range.start) return;
  const auto behind = std::ranges::upper_bound(
      pieces, piece.range.start, {}, [](const Piece& other) { return other.range.start; });
  pieces.insert(behind, std::move(piece));
}

void Layout::replace(Piece piece) {
  const Range taken = piece.range;
  if (taken.end <= taken.start) return;
  const auto is_hit = [&](const Piece& other) { return other.range.overlaps(taken); };
  std::vector<Piece> hit;
  std::ranges::copy_if(pieces, std::back_inserter(hit), is_hit);
  std::erase_if(pieces, is_hit);
  for (const Piece& old : hit) {
    for (const Range rest : {Range{old.range.start, taken.start}, Range{taken.end, old.range.end}})
      add({rest, old.protection, old.store, old.module, rest});
  }
  add(std::move(piece));
}

void Layout::merge(const std::function<bool(const Piece&, const Piece&)>& should_merge) {
  for (Piece& piece : std::exchange(pieces, {})) {
    Piece* last = pieces.empty() ? nullptr : &pieces.back();
    if (last != nullptr && piece.module != nullptr && last->module == piece.module &&
        last->store == piece.store && should_merge(*last, piece)) {
      last->range.end = last->content.end = piece.range.end;
      last->protection |= piece.protection;
    } else {
      pieces.push_back(std::move(piece));
    }
  }
}

}  // namespace omos

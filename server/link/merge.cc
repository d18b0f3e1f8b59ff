// Keeps one copy of each string or constant of the mergeable sections.
#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "server/link/contents.h"
#include "server/link/passes.h"

namespace omos::linker {
namespace {

// The size of the string at the start of `text`, with its terminator of `width` zero bytes.
size_t string_size(std::string_view text, size_t width) {
  if (width == 1) return std::min(text.find('\0'), text.size() - 1) + 1;
  for (size_t end = width; end < text.size(); end += width)
    if (text.substr(end - width, width).find_first_not_of('\0') == std::string_view::npos)
      return end;
  return text.size();
}

// The distinct pieces of a pool whose hashes begin alike. One thread finds them.
struct Shard {
  struct Piece {
    std::string_view text() const { return {data, size}; }
    const char* data;
    uint32_t size;
    uint32_t owner;  // the piece whose tail it is, or itself
  };
  std::span<Piece> pieces;
  std::span<uint32_t> offsets;
  uint64_t size = 0;
  uint64_t start = 0;  // in the pool
};

struct Pool {
  size_t shard_of(uint32_t hash) const { return uint64_t{hash} * shards.size() >> 32; }

  OutputSection* contents = nullptr;
  InputSection* place = nullptr;
  std::vector<MergedPieces*> sources;
  size_t piece_count = 0;
  bool shares_tails = false;
  std::vector<Shard> shards;
};

// Leaves as each output offset the number of the equal piece in the shard.
void find_distinct(Arena& arena, Pool& pool, size_t shard_number) {
  size_t count = 0;
  for (const MergedPieces* source : pool.sources)
    for (const uint32_t hash : source->hashes) count += pool.shard_of(hash) == shard_number ? 1 : 0;
  struct Bucket {
    uint32_t hash;
    uint32_t number;  // counted from 1
  };
  const std::span<Bucket> buckets = arena.zeros<Bucket>(std::bit_ceil(count + count / 4 + 1));
  const std::span<Shard::Piece> pieces = arena.zeros<Shard::Piece>(count);
  const size_t mask = buckets.size() - 1;
  uint32_t distinct = 0;
  const auto enter = [&](MergedPieces& source, uint32_t number) {
    const uint32_t hash = source.hashes[number];
    const std::string_view text = source.piece(number);
    size_t at = hash & mask;
    while (buckets[at].number != 0 &&
           (buckets[at].hash != hash || pieces[buckets[at].number - 1].text() != text))
      at = (at + 1) & mask;
    if (buckets[at].number == 0) {
      pieces[distinct] = {text.data(), static_cast<uint32_t>(text.size()), distinct};
      buckets[at] = {hash, ++distinct};
    }
    source.offsets[number].output = buckets[at].number - 1;
  };
  for (MergedPieces* source : pool.sources)
    for (uint32_t number = 0; number < source->count(); ++number)
      if (pool.shard_of(source->hashes[number]) == shard_number) enter(*source, number);
  pool.shards[shard_number].pieces = pieces.first(distinct);
}

// Eight bytes of a string, counted from its end, as a number that orders strings by their ends.
uint64_t ending(const Shard::Piece& piece, size_t skipped) {
  uint64_t word = 0;
  if (skipped + sizeof word <= piece.size) {
    std::memcpy(&word, piece.data + piece.size - skipped - sizeof word, sizeof word);
    return word;
  }
  for (size_t at = 0; at + skipped < piece.size; ++at)
    word = word >> 8 | uint64_t{static_cast<uint8_t>(piece.data[at])} << 56;
  return word;
}

// Sorted by their ends, the strings that end in "name" come directly before "name" itself.
void share_tails(std::span<Shard::Piece> pieces, uint64_t alignment) {
  struct Keyed {
    uint64_t key;
    uint32_t number;
  };
  struct Run {
    std::span<Keyed> equal;
    size_t skipped;
  };
  std::vector<Keyed> order(pieces.size());
  for (uint32_t number = 0; number < order.size(); ++number) order[number].number = number;
  for (std::vector<Run> runs{{order, 1}}; !runs.empty();) {
    const Run run = runs.back();
    runs.pop_back();
    for (Keyed& entry : run.equal) entry.key = ending(pieces[entry.number], run.skipped);
    std::ranges::sort(run.equal, std::greater{}, &Keyed::key);
    for (size_t first = 0, end = 0; first < run.equal.size(); first = end) {
      while (end < run.equal.size() && run.equal[end].key == run.equal[first].key) ++end;
      if (end - first > 1 && run.equal[first].key != 0)
        runs.push_back({run.equal.subspan(first, end - first), run.skipped + 8});
    }
  }
  for (size_t at = 1; at < order.size(); ++at) {
    Shard::Piece& piece = pieces[order[at].number];
    const Shard::Piece& owner = pieces[pieces[order[at - 1].number].owner];
    if (owner.text().ends_with(piece.text()) && (owner.size - piece.size) % alignment == 0)
      piece.owner = owner.owner;
  }
}

void lay_out(Arena& arena, Shard& shard, uint64_t alignment) {
  shard.offsets = arena.zeros<uint32_t>(shard.pieces.size());
  for (size_t number = 0; number < shard.pieces.size(); ++number) {
    if (shard.pieces[number].owner != number) continue;
    shard.offsets[number] = shard.size = align_up(shard.size, alignment);
    shard.size += shard.pieces[number].size;
  }
  for (size_t number = 0; number < shard.pieces.size(); ++number) {
    const Shard::Piece& piece = shard.pieces[number];
    shard.offsets[number] =
        shard.offsets[piece.owner] + shard.pieces[piece.owner].size - piece.size;
  }
}

void append_parts(OutputSection& contents, Shard& shard) {
  shard.start = align_up(contents.size, contents.alignment);
  const size_t count = shard.pieces.size();
  for (size_t first = 0, next = 0; first < count; first = next) {
    while (first < count && shard.pieces[first].owner != first) ++first;
    if (first == count) break;
    const uint32_t start = shard.offsets[first];
    uint64_t end = start;
    for (next = first; next < count && end - start < OutputPart::usual_size / 2; ++next)
      if (shard.pieces[next].owner == next) end = shard.offsets[next] + shard.pieces[next].size;
    contents.size = shard.start + start;
    contents.append(end - start, [shard, first, next, start](uint8_t* out) {
      for (size_t number = first; number < next; ++number) {
        if (const Shard::Piece& piece = shard.pieces[number]; piece.owner == number)
          std::memcpy(out + (shard.offsets[number] - start), piece.data, piece.size);
      }
    });
  }
  if (shard.start + shard.size >= no_index) fail("merged strings exceed 4 GiB");
}

// Each kind of piece gets a pool, which takes the place of the first section of that kind.
void make_pools(Linker& linker, OutputSection& output, std::deque<Pool>& pools) {
  std::map<std::tuple<uint64_t, uint8_t, bool, uint32_t>, Pool*> kinds;
  size_t kept = 0;
  for (InputSection* section : output.members) {
    if (section->pieces == nullptr) {
      output.members[kept++] = section;
      continue;
    }
    const uint64_t width = section->header().sh_entsize;
    const bool strings = section->has(SHF_STRINGS);
    Pool*& pool = kinds[{width, section->alignment_log, strings, section->rule}];
    if (pool == nullptr) {
      pool = &pools.emplace_back(Pool{&linker.output_storage.emplace_back()});
      pool->contents->alignment = section->alignment();
      pool->place = output.members[kept++] = &linker.place_for(*pool->contents, output);
      pool->place->rule = section->rule;
      pool->shares_tails =
          strings && width == 1 && (output.allocated() || linker.request.share_debug_tails);
    }
    section->pieces->pool = pool->place;
    pool->sources.push_back(section->pieces);
    pool->piece_count += section->pieces->count();
  }
  output.members.resize(kept);
  // Debuggers and strip expect the flags on .debug_str and .comment.
  if (kinds.size() == 1 && !output.allocated() && (output.flags & SHF_STRINGS) != 0) {
    output.entry_size = std::get<0>(kinds.begin()->first);
  } else {
    output.flags &= ~uint64_t{SHF_MERGE | SHF_STRINGS};
  }
}

void fill_pool(Linker& linker, Pool& pool) {
  // The number of shards shapes the output, so it depends on the inputs alone.
  constexpr size_t pieces_per_shard = 16'000;
  pool.shards.resize(
      pool.shares_tails
          ? 1
          : std::min<size_t>(std::bit_ceil(pool.piece_count / pieces_per_shard + 1), 8));
  linker.workers.for_each_index(pool.shards.size(), [&](size_t number) {
    find_distinct(linker.arena, pool, number);
    if (pool.shares_tails) share_tails(pool.shards[number].pieces, pool.contents->alignment);
    lay_out(linker.arena, pool.shards[number], pool.contents->alignment);
  });
  for (Shard& shard : pool.shards) append_parts(*pool.contents, shard);
  pool.place->size = pool.contents->size;
  linker.workers.for_each(pool.sources, [&](MergedPieces* source) {
    for (size_t number = 0; number < source->count(); ++number) {
      const Shard& shard = pool.shards[pool.shard_of(source->hashes[number])];
      uint32_t& offset = source->offsets[number].output;
      offset = shard.start + shard.offsets[offset];
    }
  });
}

}  // namespace

void cut_into_pieces(Linker& linker, InputSection& section) {
  const uint64_t width = section.header().sh_entsize;
  if (section.data == nullptr || section.writable() || !section.relocations.empty() ||
      section.size == 0 || section.size >= no_index || section.alignment() > 64 || width == 0 ||
      section.size % width != 0)
    return;
  Arena& arena = linker.arena;
  const uint8_t* data = section.data;
  if (section.has(SHF_COMPRESSED)) {
    uint8_t* unpacked = arena.zeros<uint8_t>(section.size).data();
    copy_contents(section, unpacked);
    data = unpacked;
  }
  const std::string_view text = text_of({data, section.size});
  std::vector<std::pair<uint32_t, uint32_t>> found;  // starts and hashes
  found.reserve(text.size() / 32 + 1);
  for (size_t offset = 0; offset < text.size();) {
    const size_t size = section.has(SHF_STRINGS) ? string_size(text.substr(offset), width) : width;
    found.emplace_back(offset, hash_text(text.substr(offset, size)));
    offset += size;
  }
  const size_t count = found.size();
  const size_t strides = (text.size() - 1) / MergedPieces::stride + 1;
  const std::span<uint32_t> words = arena.zeros<uint32_t>(count + strides);
  MergedPieces& pieces = *new (arena.zeros<MergedPieces>(1).data()) MergedPieces{
      text.data(), static_cast<uint32_t>(text.size()),
      arena.zeros<MergedPieces::Offsets>(count + 1), words.first(count), words.last(strides)};
  for (size_t number = 0; number < count; ++number)
    std::tie(pieces.offsets[number].input, pieces.hashes[number]) = found[number];
  pieces.offsets[count].input = text.size();
  for (size_t stride = 0, number = 0; stride < strides; ++stride) {
    while (pieces.offsets[number + 1].input <= stride * MergedPieces::stride) ++number;
    pieces.piece_at[stride] = number;
  }
  section.pieces = &pieces;
}

// Many objects hold the same strings and constants. This replaces the mergeable sections by pools
// that hold each once, and in which a string may be the tail of another. The pools are filled by
// `tasks`, while the link goes on.
void merge_pieces(Linker& linker, TaskGroup& tasks) {
  const auto pools = std::make_shared<std::deque<Pool>>();
  for (OutputSection* output : linker.outputs)
    if ((output->flags & SHF_MERGE) != 0) make_pools(linker, *output, *pools);
  for (Pool& pool : *pools) tasks.add([&linker, pools, &pool] { fill_pool(linker, pool); });
}

}  // namespace omos::linker

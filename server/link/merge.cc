// Keeps one copy of each string or constant of the mergeable sections.
#include <algorithm>
#include <map>
#include <tuple>

#include "server/link/contents.h"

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

struct MergePool {
  uint32_t add(std::string_view piece, uint64_t alignment) {
    const uint64_t end = align_up(contents.size(), alignment);
    if (end + piece.size() >= no_index) fail("merged strings exceed 4 GiB");
    const uint32_t offset = index.find_or_add(hash_text(piece), end, [&](uint32_t other) {
      return std::string_view(contents).substr(other, piece.size()) == piece;
    });
    if (offset == end) {
      contents.resize(end);
      contents += piece;
    }
    return offset;
  }

  InputSection* section = nullptr;
  std::string contents;
  HashIndex index;
  std::vector<InputSection*> sources;
};

bool is_mergeable(const InputSection& section) {
  if (section.file == nullptr || section.data == nullptr || section.writable ||
      !section.relocations.empty() || section.size == 0 || section.size >= no_index ||
      section.alignment() > 64)
    return false;
  const Elf64_Shdr header = section.header();
  return (header.sh_flags & SHF_MERGE) != 0 && header.sh_entsize != 0 &&
         section.size % header.sh_entsize == 0;
}

void pour(Linker& linker, InputSection& section, MergePool& pool, size_t width, bool strings) {
  std::string unpacked;
  if (section.compressed) {
    unpacked.resize(section.size);
    copy_contents(section, reinterpret_cast<uint8_t*>(unpacked.data()));
  }
  const std::string_view text =
      section.compressed ? unpacked : text_of({section.data, section.size});
  std::vector<MergedPiece>& pieces = linker.piece_lists.emplace_back();
  for (uint32_t offset = 0; offset < text.size();) {
    const size_t size = strings ? string_size(text.substr(offset), width) : width;
    pieces.push_back({offset, pool.add(text.substr(offset, size), section.alignment())});
    offset += size;
  }
  section.pieces = &pieces;
  pool.sources.push_back(&section);
}

}  // namespace

void merge_and_place(Linker& linker, OutputSection& output) {
  std::map<std::tuple<uint64_t, uint8_t, bool>, MergePool> pools;
  std::vector<InputSection*> members;
  members.reserve(output.members.size());
  for (InputSection* section : output.members) {
    if ((output.flags & SHF_MERGE) == 0 || !is_mergeable(*section)) {
      members.push_back(section);
      continue;
    }
    const Elf64_Shdr header = section->header();
    const bool strings = (header.sh_flags & SHF_STRINGS) != 0;
    MergePool& pool = pools[{header.sh_entsize, section->alignment_log, strings}];
    if (pool.section == nullptr)
      pool.section = members.emplace_back(&linker.new_section(0, section->alignment()));
    pour(linker, *section, pool, header.sh_entsize, strings);
  }
  for (auto& [kind, pool] : pools) {
    pool.section->size = pool.contents.size();
    pool.section->data = bytes_of(linker.keep(std::move(pool.contents))).data();
  }
  output.members = std::move(members);
  for (InputSection* section : output.members) output.append(*section);
  for (const auto& [kind, pool] : pools)
    for (InputSection* source : pool.sources) source->offset = pool.section->offset;
  // Debuggers and strip expect the flags on .debug_str and .comment.
  if (pools.size() == 1 && !output.allocated() && (output.flags & SHF_STRINGS) != 0) {
    output.entry_size = std::get<0>(pools.begin()->first);
  } else {
    output.flags &= ~uint64_t{SHF_MERGE | SHF_STRINGS};
  }
}

}  // namespace omos::linker

// Turns tags into pointers, fixups and entries of the mangled table.
#include "server/passes/preinit/repairs.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace omos {
namespace {

using arch::disqualify;
using arch::Origin;
using launch::Source;

constexpr size_t max_fixups = 1000;

[[noreturn]] void disqualify_keeping(Origin origin) {
  if (origin == Origin::thread_id) disqualify("keep the thread id");
  switch (arch::opaque_form(origin)) {
    case Origin::arguments:
      disqualify("keep the arguments or the environment");
    case Origin::address:
      disqualify("keep a part or a hash of an address, which differs between processes");
    default:
      disqualify("keep a value that differs between processes");
  }
}

bool is_mangled(Origin origin) {
  return origin == Origin::mangled_address || origin == Origin::mangled_number;
}
bool is_link(Origin origin) { return origin == Origin::link || origin == Origin::null_link; }

std::optional<Source> source_of(Origin origin) {
  if (origin == Origin::stack) return Source::stack;
  if (origin == Origin::canary) return Source::canary;
  if (origin == Origin::malloc_key) return Source::random;
  return std::nullopt;
}

}  // namespace

std::vector<Repairs::Word> Repairs::words_in(ImageMemory& memory, Address page) {
  std::vector<Word> words;
  const auto& tags = memory.page_at(page)->tags;
  const auto tag_at = [&](Address byte) -> uint8_t {
    if (byte - page < page_size) return tags[byte - page];
    return memory.peek(byte, 1).tags;
  };
  // A pointer's first two and last two bytes have no tag.
  for (Address byte = page - 2; byte < page + page_size + 2; byte = byte + 1) {
    const uint8_t tag = tag_at(byte);
    const Origin origin = arch::origin_of(tag);
    if (tag == 0 || memory.is_reserved(byte)) continue;
    const Address start = byte - arch::number_of(tag);
    const arch::Value value = memory.peek(start, 8);
    if (arch::is_opaque(origin) || value.origin != origin) disqualify_keeping(origin);
    uint64_t bits = value.bits;
    if (is_mangled(origin)) bits = std::rotr(bits, arch::mangling_rotation) ^ memory.pointer_guard;
    if (is_link(origin)) bits ^= start.value >> arch::link_shift;
    const bool is_usable = value.is_address() || is_mangled(origin) || origin == Origin::canary ||
                           origin == Origin::malloc_key ||
                           (origin == Origin::null_link && bits == 0) ||
                           (origin == Origin::link && memory.heap.contains({bits}));
    if (!is_usable || (is_mangled(origin) && start.value % 8 != 0)) disqualify_keeping(origin);
    byte = start + (std::bit_width(value.tags) - 1) / 8;
    // A freed block holds malloc's key, only so that a second free is noticed.
    words.push_back(origin == Origin::malloc_key && memory.heap.contains(start)
                        ? Word{start, Origin::none, 0}
                        : Word{start, origin, bits});
  }
  return words;
}

void Repairs::update(ImageMemory& memory, const std::vector<Address>& pages) {
  std::map<Address, std::vector<Word>> updated;
  for (const Address page : pages)
    if (!ImageMemory::stack.contains(page)) updated[page] = words_in(memory, page);
  size_t fixups = 0;
  size_t table_entries = 0;
  const auto count = [&](const std::vector<Word>& words) {
    for (const Word& word : words) {
      fixups += source_of(word.origin) ? 1 : 0;
      table_entries += is_mangled(word.origin) || is_link(word.origin) ? 1 : 0;
    }
  };
  for (const auto& [page, words] : updated) count(words);
  for (const auto& [page, words] : pages_)
    if (!updated.contains(page)) count(words);
  if (fixups > max_fixups || table_entries * 8 > max_table_size)
    disqualify("leave too many words to repair");
  updated.merge(pages_);
  pages_ = std::move(updated);
}

void Repairs::apply(ImageMemory& memory, Capture& capture) const {
  Image& image = capture.image;
  std::map<Address, Word> words;  // a word across two pages is found twice
  for (const Address start : std::views::keys(pages_)) {
    if (Range{memory.heap.end, capture.heap_limit}.contains(start)) continue;  // given back
    std::ranges::copy(memory.page_at(start)->bytes, image.bytes(start, page_size).begin());
    image.pointers.unmark({start, start + page_size});
    for (const Word& word : words_in(memory, start)) words.emplace(word.address, word);
  }
  Range& table = capture.mangled_table = {memory.heap.end, memory.heap.end};
  for (const auto& [address, origin, bits] : std::views::values(words)) {
    std::ranges::copy(record_text(bits), image.bytes(address, 8).begin());
    if (origin == Origin::image || origin == Origin::mangled_address || origin == Origin::link)
      image.pointers.mark(address);
    if (const std::optional<Source> source = source_of(origin)) {
      const uint64_t addend = origin == Origin::stack ? bits - ImageMemory::argc_address.value : 0;
      image.fixups[address] = {address.value, static_cast<int64_t>(addend), *source, 8};
    }
    if (is_mangled(origin) || is_link(origin))
      image.set_word(std::exchange(table.end, table.end + 8),
                     address.value + (is_link(origin) ? launch::malloc_link : 0));
  }
  capture.heap_end = {align_up(table.end.value, page_size)};
  capture.has_early_heap = memory.heap.size() != 0;
}

}  // namespace omos

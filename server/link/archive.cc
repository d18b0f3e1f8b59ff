// Parses the member headers and the symbol index of System V, GNU and BSD archives.
#include "server/link/archive.h"

#include <ar.h>

#include <charconv>

namespace omos::linker {
namespace {

constexpr std::string_view thin_magic = "!<thin>\n";

std::string_view trimmed(std::string_view field) {
  return field.substr(0, field.find_last_not_of(' ') + 1);
}

uint64_t decimal(std::string_view digits) {
  uint64_t value = 0;
  const auto result = std::from_chars(digits.begin(), digits.end(), value);
  if (result.ec != std::errc() || result.ptr != digits.end())
    fail("a member header has a bad number");
  return value;
}

uint64_t big_endian(Bytes bytes) {
  uint64_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

struct MemberHeader {
  std::string_view name;
  uint64_t start;
  uint64_t size;

  uint64_t end() const { return align_up(start + size, 2); }
};

MemberHeader header_at(Bytes bytes, uint64_t offset) {
  const std::string_view text = text_of(slice(bytes, offset, sizeof(ar_hdr)));
  if (!text.ends_with(ARFMAG)) fail("no member starts at offset {}", offset);
  return {trimmed(text.substr(0, sizeof(ar_hdr::ar_name))), offset + sizeof(ar_hdr),
          decimal(trimmed(text.substr(offsetof(ar_hdr, ar_size), sizeof(ar_hdr::ar_size))))};
}

}  // namespace

bool is_archive(Bytes bytes) { return text_of(bytes).starts_with(ARMAG) || is_thin_archive(bytes); }

bool is_thin_archive(Bytes bytes) { return text_of(bytes).starts_with(thin_magic); }

Archive::Archive(Bytes bytes)
    : bytes_(bytes), thin_(is_thin_archive(bytes)), first_member_(SARMAG) {
  if (!is_archive(bytes)) fail("not an archive");
  while (first_member_ < bytes.size()) {
    const MemberHeader header = header_at(bytes, first_member_);
    if (header.name == "/" || header.name == "/SYM64/") {
      index_ = slice(bytes, header.start, header.size);
      index_word_size_ = header.name == "/" ? 4 : 8;
    } else if (header.name == "//") {
      long_names_ = text_of(slice(bytes, header.start, header.size));
    } else {
      break;
    }
    first_member_ = header.end();
  }
}

size_t Archive::index_size() const {
  if (index_.empty()) return 0;
  const uint64_t count = big_endian(slice(index_, 0, index_word_size_));
  if (count >= index_.size() / index_word_size_) fail("its index claims {} symbols", count);
  return count;
}

// The index is a count, that many member offsets, and as many zero-terminated names.
std::vector<IndexEntry> Archive::index() const {
  if (index_.empty()) return {};
  const size_t word = index_word_size_;
  const uint64_t count = index_size();
  std::string_view names = text_of(index_.subspan((count + 1) * word));
  std::vector<IndexEntry> entries(count);
  for (size_t number = 0; number < count; ++number) {
    const size_t end = names.find('\0');
    if (end == std::string_view::npos) fail("its index is cut short");
    entries[number] = {names.substr(0, end), big_endian(index_.subspan((number + 1) * word, word))};
    if (entries[number].member >= bytes_.size())
      fail("it ends before the member that defines {}", entries[number].symbol);
    names.remove_prefix(end + 1);
  }
  return entries;
}

std::vector<uint64_t> Archive::members() const {
  std::vector<uint64_t> offsets;
  for (uint64_t offset = first_member_; offset < bytes_.size();) {
    const ArchiveMember found = member(offset);
    if (!found.name.starts_with("__.SYMDEF")) offsets.push_back(offset);  // BSD's index
    offset = found.next;
  }
  return offsets;
}

ArchiveMember Archive::member(uint64_t offset) const {
  const MemberHeader header = header_at(bytes_, offset);
  ArchiveMember found{header.name, {}, thin_ ? header.start : header.end()};
  if (!thin_) found.contents = slice(bytes_, header.start, header.size);
  if (header.name.starts_with("#1/")) {  // BSD: the name opens the contents
    const std::string_view name = text_of(slice(found.contents, 0, decimal(header.name.substr(3))));
    found.contents = found.contents.subspan(name.size());
    found.name = name.substr(0, name.find('\0'));
    return found;
  }
  if (header.name.starts_with('/')) {  // GNU: an offset into the table of long names
    if (header.name.find(':') != std::string_view::npos)
      fail("it is thin and nests an ordinary archive, which must be named by itself");
    const uint64_t start = decimal(header.name.substr(1, header.name.find(' ') - 1));
    if (start >= long_names_.size()) fail("a member's name lies outside the name table");
    found.name = long_names_.substr(start, long_names_.find('\n', start) - start);
  }
  if (found.name.ends_with('/')) found.name.remove_suffix(1);
  return found;
}

}  // namespace omos::linker

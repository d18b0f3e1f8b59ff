// The layouts of the headers, notes, and the hash, version and packed relocation tables.
#include "server/elf/encoders.h"

#include <bit>
#include <utility>

#include "server/elf/elf_file.h"
#include "server/elf/symbol_encoding.h"

namespace omos {
namespace {

// The version tables are linked lists: each record holds the distance to the next, or 0.
template <typename T>
uint32_t distance_to_next(const T& item, const std::vector<T>& list, size_t size) {
  return &item == &list.back() ? 0 : size;
}

// The file header has 16 bits for the count of sections. Larger numbers go into section 0.
bool has_many_sections(const ElfHeaders& headers) {
  return headers.sections.size() + 1 >= SHN_LORESERVE;
}

}  // namespace

std::string ElfHeaders::file_start() const {
  Elf64_Ehdr header{
      {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT, os_abi},
      type,
      native_machine,
      EV_CURRENT,
      entry};
  header.e_ehsize = sizeof header;
  if (!segments.empty()) {
    header.e_phoff = sizeof header;
    header.e_phentsize = sizeof(Elf64_Phdr);
    header.e_phnum = segments.size();
  }
  header.e_shoff = section_table_offset;
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = has_many_sections(*this) ? 0 : sections.size() + 1;
  header.e_shstrndx = has_many_sections(*this) ? SHN_XINDEX : section_names;
  return std::string(record_text(header)).append(records_text(segments));
}

std::string ElfHeaders::section_table() const {
  Elf64_Shdr first{};
  if (has_many_sections(*this)) first = {.sh_size = sections.size() + 1, .sh_link = section_names};
  return std::string(record_text(first)).append(records_text(sections));
}

std::string encode_note(std::string_view owner, uint32_t type, std::string_view contents) {
  const Elf64_Nhdr header{static_cast<uint32_t>(owner.size() + 1),
                          static_cast<uint32_t>(contents.size()), type};
  std::string note = std::string(record_text(header)).append(owner);
  note.resize(align_up(note.size() + 1, 4));
  note += contents;
  note.resize(align_up(note.size(), 4));
  return note;
}

std::string encode_dynamic_entries(const std::vector<Elf64_Dyn>& entries) {
  return std::string(records_text(entries)).append(sizeof(Elf64_Dyn), '\0');
}

// A header; a Bloom filter with two bits set for each symbol; the first symbol of each bucket; then
// each symbol's hash, whose lowest bit marks the end of its bucket.
HashTableArrays encode_gnu_hash(const std::vector<uint32_t>& hashes, uint32_t first,
                                uint32_t bucket_count, size_t filter_bits_per_symbol) {
  constexpr uint32_t shift = 26;
  const uint32_t filter_words = std::bit_ceil(hashes.size() * filter_bits_per_symbol / 64 + 1);
  std::vector<uint64_t> filter(filter_words);
  std::vector<uint32_t> buckets(bucket_count);
  std::vector<uint32_t> chains(hashes.size());
  uint32_t next_bucket = bucket_count;
  for (size_t at = hashes.size(); at-- > 0;) {
    const uint32_t hash = hashes[at];
    const uint32_t bucket = hash % bucket_count;
    filter[hash / 64 & (filter_words - 1)] |= 1ULL << hash % 64 | 1ULL << (hash >> shift) % 64;
    buckets[bucket] = first + at;
    chains[at] = (hash & ~1U) | (std::exchange(next_bucket, bucket) != bucket ? 1 : 0);
  }
  const GnuHashHeader header{bucket_count, first, filter_words, shift};
  return {std::string(record_text(header)), std::string(records_text(filter)),
          std::string(records_text(buckets)), std::string(records_text(chains))};
}

// The counts of buckets and of symbols, one symbol of each bucket, then each symbol's successor.
HashTableArrays encode_sysv_hash(const std::vector<uint32_t>& hashes) {
  const uint32_t count = hashes.size() + 1;
  std::vector<uint32_t> buckets(count);
  std::vector<uint32_t> chains(count);
  for (uint32_t index = 1; index < count; ++index)
    chains[index] = std::exchange(buckets[hashes[index - 1] % count], index);
  return {std::string(records_text(std::vector{count, count})), std::string(records_text(buckets)),
          std::string(records_text(chains))};
}

std::string encode_defined_versions(const std::vector<DefinedVersion>& versions,
                                    const AddDynamicString& add_string) {
  std::string table;
  uint16_t index = 0;
  for (const DefinedVersion& version : versions) {
    std::vector<std::string_view> names{version.name};
    names.insert(names.end(), version.parents.begin(), version.parents.end());
    const uint16_t flags = ++index == 1 ? VER_FLG_BASE : 0;
    const size_t size = sizeof(Elf64_Verdef) + names.size() * sizeof(Elf64_Verdaux);
    table += record_text(Elf64_Verdef{
        VER_DEF_CURRENT, flags, index, static_cast<uint16_t>(names.size()), sysv_hash(version.name),
        sizeof(Elf64_Verdef), distance_to_next(version, versions, size)});
    for (const std::string_view& name : names)
      table += record_text(
          Elf64_Verdaux{add_string(name), distance_to_next(name, names, sizeof(Elf64_Verdaux))});
  }
  return table;
}

std::string encode_needed_versions(const std::vector<VersionsOfLibrary>& libraries,
                                   const AddDynamicString& add_string) {
  std::string table;
  for (const VersionsOfLibrary& need : libraries) {
    const size_t size = sizeof(Elf64_Verneed) + need.versions.size() * sizeof(Elf64_Vernaux);
    table += record_text(Elf64_Verneed{
        VER_NEED_CURRENT, static_cast<uint16_t>(need.versions.size()), add_string(need.library),
        sizeof(Elf64_Verneed), distance_to_next(need, libraries, size)});
    for (const NeededVersion& version : need.versions)
      table += record_text(Elf64_Vernaux{
          sysv_hash(version.name), version.flags, version.index, add_string(version.name),
          distance_to_next(version, need.versions, sizeof(Elf64_Vernaux))});
  }
  return table;
}

// An even word is an address. An odd one has a bit for each of the next 63 words.
std::vector<uint64_t> encode_packed_relocations(std::span<const uint64_t> places) {
  std::vector<uint64_t> words;
  for (auto place = places.begin(); place != places.end();) {
    words.push_back(*place);
    for (uint64_t next = *place++ + 8;; next += 63 * 8) {
      uint64_t bitmap = 1;
      for (; place != places.end() && *place - next < 63 * 8 && (*place - next) % 8 == 0; ++place)
        bitmap |= uint64_t{2} << (*place - next) / 8;
      if (bitmap == 1) break;
      words.push_back(bitmap);
    }
  }
  return words;
}

}  // namespace omos

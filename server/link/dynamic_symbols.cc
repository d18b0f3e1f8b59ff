// Chooses and orders the dynamic symbols, and writes their hash and version tables.
#include "server/link/dynamic_symbols.h"

#include <algorithm>
#include <bit>

#include "server/link/output_symbols.h"
#include "server/link/x86_64/tables.h"

namespace omos::linker {
namespace {

struct Entry {
  Symbol* symbol;
  uint32_t name;
  uint32_t hash;
  uint32_t bucket;
};

template <typename T>
void append_words(OutputSection& section, const std::vector<T>& words) {
  section.append(
      std::string(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(T)));
}

// A Bloom filter, then the first symbol of each bucket, then each symbol's hash with its lowest
// bit marking the end of the bucket.
void make_gnu_hash(Linker& linker, std::span<const Entry> hashed, uint32_t first,
                   uint32_t bucket_count) {
  constexpr uint32_t shift = 26;
  std::vector<uint64_t> bloom(std::bit_ceil(hashed.size() * 12 / 64 + 1));
  std::vector<uint32_t> buckets(bucket_count);
  std::vector<uint32_t> chain;
  for (size_t at = 0; at < hashed.size(); ++at) {
    const Entry& entry = hashed[at];
    bloom[entry.hash / 64 % bloom.size()] |=
        uint64_t{1} << entry.hash % 64 | uint64_t{1} << (entry.hash >> shift) % 64;
    if (buckets[entry.bucket] == 0) buckets[entry.bucket] = first + at;
    const bool last = at + 1 == hashed.size() || hashed[at + 1].bucket != entry.bucket;
    chain.push_back((entry.hash & ~1U) | (last ? 1 : 0));
  }
  OutputSection& section = linker.new_output(".gnu.hash", SHT_GNU_HASH, SHF_ALLOC, 8);
  section.link = linker.made.dynsym;
  append_words<uint32_t>(section,
                         {bucket_count, first, static_cast<uint32_t>(bloom.size()), shift});
  append_words(section, bloom);
  append_words(section, buckets);
  append_words(section, chain);
}

void make_sysv_hash(Linker& linker, const std::vector<Entry>& entries) {
  const uint32_t count = entries.size() + 1;
  std::vector<uint32_t> buckets(count);
  std::vector<uint32_t> chain(count);
  for (uint32_t index = 1; index < count; ++index)
    chain[index] =
        std::exchange(buckets[sysv_hash(dynamic_name(*entries[index - 1].symbol)) % count], index);
  OutputSection& section = linker.new_output(".hash", SHT_HASH, SHF_ALLOC, 8, 4);
  section.link = linker.made.dynsym;
  append_words<uint32_t>(section, {count, count});
  append_words(section, buckets);
  append_words(section, chain);
}

void make_version_definitions(Linker& linker, DynamicStrings& strings,
                              const OutputSection& dynstr) {
  const LinkRequest& request = linker.request;
  std::vector<OutputVersion> versions = linker.versions;
  versions.insert(versions.begin(),
                  {request.soname.empty() ? name_of(request.output) : request.soname});
  std::string table;
  for (size_t at = 0; at < versions.size(); ++at) {
    std::vector<std::string> names = versions[at].parents;
    names.insert(names.begin(), versions[at].name);
    const uint32_t size = sizeof(Elf64_Verdef) + names.size() * sizeof(Elf64_Verdaux);
    table += record_text(Elf64_Verdef{
        VER_DEF_CURRENT, static_cast<uint16_t>(at == 0 ? VER_FLG_BASE : 0),
        static_cast<uint16_t>(at + 1), static_cast<uint16_t>(names.size()), sysv_hash(names[0]),
        sizeof(Elf64_Verdef), at + 1 < versions.size() ? size : 0});
    for (const std::string& name : names)
      table += record_text(Elf64_Verdaux{
          strings.add(name), &name != &names.back() ? uint32_t{sizeof(Elf64_Verdaux)} : 0});
  }
  OutputSection& section = linker.new_output(".gnu.version_d", SHT_GNU_verdef, SHF_ALLOC, 8);
  section.link = &dynstr;
  section.info = versions.size();
  section.append(std::move(table));
}

// The versions that the output asks of each library, numbered after its own.
class VersionNeeds {
 public:
  explicit VersionNeeds(const Linker& linker) : next_(linker.versions.size() + 2) {}
  bool empty() const { return needs_.empty(); }

  uint16_t number(const SharedFile& library, uint16_t version) {
    if (version >= library.version_names.size() || library.version_names[version].empty())
      return VER_NDX_GLOBAL;
    auto known = std::find_if(needs_.begin(), needs_.end(),
                              [&](const Need& need) { return need.soname == library.soname; });
    if (known == needs_.end()) known = needs_.insert(known, {library.soname});
    for (const auto& [name, number] : known->versions)
      if (name == library.version_names[version]) return number;
    known->versions.emplace_back(library.version_names[version], next_);
    return next_++;
  }

  void write(OutputSection& section, DynamicStrings& strings) const {
    std::string table;
    for (const Need& need : needs_) {
      const uint32_t size = sizeof(Elf64_Verneed) + need.versions.size() * sizeof(Elf64_Vernaux);
      table += record_text(Elf64_Verneed{
          VER_NEED_CURRENT, static_cast<uint16_t>(need.versions.size()), strings.add(need.soname),
          sizeof(Elf64_Verneed), &need != &needs_.back() ? size : 0});
      for (const auto& [name, number] : need.versions)
        table += record_text(Elf64_Vernaux{
            sysv_hash(name), 0, number, strings.add(name),
            number != need.versions.back().second ? uint32_t{sizeof(Elf64_Vernaux)} : 0});
    }
    section.info = needs_.size();
    section.append(std::move(table));
  }

 private:
  struct Need {
    std::string_view soname;
    std::vector<std::pair<std::string_view, uint16_t>> versions;
  };
  std::vector<Need> needs_;
  uint16_t next_;
};

void make_versions(Linker& linker, const std::vector<Entry>& entries, DynamicStrings& strings,
                   const OutputSection& dynstr) {
  VersionNeeds needs(linker);
  std::vector<uint16_t> numbers{VER_NDX_LOCAL};
  for (const Entry& entry : entries) {
    const Symbol& symbol = *entry.symbol;
    numbers.push_back(
        symbol.from_library()
            ? needs.number(static_cast<const SharedFile&>(*symbol.file), symbol.version)
            : symbol.version);
  }
  if (linker.made.relr != nullptr)  // glibc refuses RELR from a file that does not ask for it
    for (const auto& library : linker.libraries)
      for (size_t version = 0; library->needed && version < library->version_names.size();
           ++version)
        if (library->version_names[version] == "GLIBC_ABI_DT_RELR") needs.number(*library, version);
  if (needs.empty() && linker.versions.empty()) return;
  OutputSection& table = linker.new_output(".gnu.version", SHT_GNU_versym, SHF_ALLOC, 2, 2);
  table.link = linker.made.dynsym;
  append_words(table, numbers);
  if (!linker.versions.empty()) make_version_definitions(linker, strings, dynstr);
  if (needs.empty()) return;
  OutputSection& section = linker.new_output(".gnu.version_r", SHT_GNU_verneed, SHF_ALLOC, 8);
  section.link = &dynstr;
  needs.write(section, strings);
}

Elf64_Sym dynamic_entry(const Linker& linker, const Entry& entry) {
  const Symbol& symbol = *entry.symbol;
  Elf64_Sym raw = table_entry(linker, symbol).symbol;
  raw.st_name = entry.name;
  if (raw.st_shndx == SHN_XINDEX) raw.st_shndx = 1;      // ld.so only asks whether it is defined
  if (symbol.address_is_plt && symbol.defined_here()) {  // an IFUNC that was bound here
    raw.st_info = ELF64_ST_INFO(symbol.binding, STT_FUNC);
    raw.st_value = x86_64::plt_address(linker, symbol);
    raw.st_size = 0;
  }
  return raw;
}

}  // namespace

uint32_t DynamicStrings::add(std::string_view text) {
  const uint32_t end = contents_.size();
  const uint32_t offset = index_.find_or_add(
      hash_text(text), end, [&](uint32_t other) { return contents_.c_str() + other == text; });
  if (offset == end) contents_.append(text).push_back('\0');
  return offset;
}

void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, const OutputSection& dynstr) {
  std::vector<Entry> entries;
  std::vector<Entry> hashed;  // those that ld.so may find here
  linker.symbols.for_each([&](Symbol& symbol) {
    if ((!symbol.exported && !symbol.imported) || symbol.dead()) return;
    const std::string_view name = dynamic_name(symbol);
    const bool findable = symbol.defined_here() || symbol.copied || symbol.address_is_plt;
    (findable ? hashed : entries).push_back({&symbol, strings.add(name), gnu_hash(name)});
  });
  const uint32_t bucket_count = hashed.size() / 2 + 1;
  const uint32_t first_hashed = entries.size() + 1;
  for (Entry& entry : hashed) entry.bucket = entry.hash % bucket_count;
  std::stable_sort(hashed.begin(), hashed.end(),
                   [](const Entry& a, const Entry& b) { return a.bucket < b.bucket; });
  entries.insert(entries.end(), hashed.begin(), hashed.end());
  for (size_t at = 0; at < entries.size(); ++at)
    linker.slots_for(*entries[at].symbol).dynamic_index = at + 1;

  OutputSection& table = linker.new_output(".dynsym", SHT_DYNSYM, SHF_ALLOC, 8, sizeof(Elf64_Sym));
  linker.made.dynsym = &table;
  table.link = &dynstr;
  table.info = 1;
  table.append((entries.size() + 1) * sizeof(Elf64_Sym), [&linker, entries](uint8_t* out) {
    for (size_t at = 0; at < entries.size(); ++at)
      store(out + (at + 1) * sizeof(Elf64_Sym), dynamic_entry(linker, entries[at]));
  });
  if (linker.request.gnu_hash) make_gnu_hash(linker, hashed, first_hashed, bucket_count);
  if (linker.request.sysv_hash) make_sysv_hash(linker, entries);
  make_versions(linker, entries, strings, dynstr);
}

}  // namespace omos::linker

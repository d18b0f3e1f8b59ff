// Chooses and orders the dynamic symbols, and writes their hash and version tables.
#include "server/link/dynamic_symbols.h"

#include <algorithm>

#include "server/link/output_symbols.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

struct DynsymEntry {
  Symbol* symbol;
  uint32_t name;
  uint32_t hash;
  uint32_t bucket;
};

void make_gnu_hash(Linker& linker, const std::vector<DynsymEntry>& hashed, uint32_t first,
                   uint32_t bucket_count) {
  constexpr size_t filter_bits_per_symbol = 12;
  std::vector<uint32_t> hashes(hashed.size());
  std::ranges::transform(hashed, hashes.begin(), &DynsymEntry::hash);
  OutputSection& section = linker.new_output(".gnu.hash", SHT_GNU_HASH, SHF_ALLOC, 8);
  section.link = linker.made.dynsym;
  for (std::string& array : encode_gnu_hash(hashes, first, bucket_count, filter_bits_per_symbol))
    section.append(std::move(array));
}

void make_sysv_hash(Linker& linker, const std::vector<DynsymEntry>& entries) {
  std::vector<uint32_t> hashes(entries.size());
  std::ranges::transform(entries, hashes.begin(), [](const DynsymEntry& entry) {
    return sysv_hash(dynamic_name(*entry.symbol));
  });
  OutputSection& section = linker.new_output(".hash", SHT_HASH, SHF_ALLOC, 8, 4);
  section.link = linker.made.dynsym;
  for (std::string& array : encode_sysv_hash(hashes)) section.append(std::move(array));
}

void make_version_definitions(Linker& linker, const AddDynamicString& add_string,
                              const OutputSection& dynstr) {
  const LinkRequest& request = linker.request;
  std::vector<DefinedVersion> versions = linker.versions;
  versions.insert(versions.begin(),
                  {request.soname.empty() ? name_of(request.output) : request.soname});
  OutputSection& section = linker.new_output(".gnu.version_d", SHT_GNU_verdef, SHF_ALLOC, 8);
  section.link = &dynstr;
  section.info = versions.size();
  section.append(encode_defined_versions(versions, add_string));
}

// The versions that the output asks of each library, numbered after its own.
class VersionNeeds {
 public:
  explicit VersionNeeds(const Linker& linker) : next_(linker.versions.size() + 2) {}
  const std::vector<VersionsOfLibrary>& libraries() const { return needs_; }

  uint16_t number(const SharedFile& library, uint16_t version) {
    if (version >= library.version_names.size() || library.version_names[version].empty())
      return VER_NDX_GLOBAL;
    auto known = std::ranges::find(needs_, library.soname, &VersionsOfLibrary::library);
    if (known == needs_.end()) known = needs_.insert(known, {library.soname});
    for (const NeededVersion& needed : known->versions)
      if (needed.name == library.version_names[version]) return needed.index;
    known->versions.push_back({library.version_names[version], next_});
    return next_++;
  }

 private:
  std::vector<VersionsOfLibrary> needs_;
  uint16_t next_;
};

void make_versions(Linker& linker, const std::vector<DynsymEntry>& entries, DynamicStrings& strings,
                   const OutputSection& dynstr) {
  VersionNeeds needs(linker);
  std::vector<uint16_t> numbers{VER_NDX_LOCAL};
  for (const DynsymEntry& entry : entries) {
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
  if (needs.libraries().empty() && linker.versions.empty()) return;
  OutputSection& table = linker.new_output(".gnu.version", SHT_GNU_versym, SHF_ALLOC, 2, 2);
  table.link = linker.made.dynsym;
  table.append(std::string(records_text(numbers)));
  const AddDynamicString add_string = [&](std::string_view name) { return strings.add(name); };
  if (!linker.versions.empty()) make_version_definitions(linker, add_string, dynstr);
  if (needs.libraries().empty()) return;
  OutputSection& section = linker.new_output(".gnu.version_r", SHT_GNU_verneed, SHF_ALLOC, 8);
  section.link = &dynstr;
  section.info = needs.libraries().size();
  section.append(encode_needed_versions(needs.libraries(), add_string));
}

Elf64_Sym dynamic_entry(const Linker& linker, const DynsymEntry& entry) {
  const Symbol& symbol = *entry.symbol;
  Elf64_Sym raw = table_entry(linker, symbol).symbol;
  raw.st_name = entry.name;
  if (raw.st_shndx == SHN_XINDEX) raw.st_shndx = 1;      // ld.so only asks whether it is defined
  if (symbol.address_is_plt && symbol.defined_here()) {  // an IFUNC that was bound here
    raw.st_info = ELF64_ST_INFO(symbol.binding, STT_FUNC);
    raw.st_value = target::plt_address(linker, symbol);
    raw.st_size = 0;
  }
  return raw;
}

}  // namespace

uint32_t DynamicStrings::add(std::string_view text) {
  const uint32_t end = table_.text().size();
  const uint32_t offset = index_.find_or_add(
      hash_text(text), end, [&](uint32_t other) { return table_.text().c_str() + other == text; });
  if (offset == end) table_.add(text);
  return offset;
}

void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, const OutputSection& dynstr) {
  std::vector<DynsymEntry> entries;
  std::vector<DynsymEntry> hashed;  // those that ld.so may find here
  linker.symbols.for_each([&](Symbol& symbol) {
    if ((!symbol.exported && !symbol.imported) || symbol.dead()) return;
    const std::string_view name = dynamic_name(symbol);
    const bool findable = symbol.defined_here() || symbol.copied || symbol.address_is_plt;
    (findable ? hashed : entries).push_back({&symbol, strings.add(name), gnu_hash(name)});
  });
  const uint32_t bucket_count = hashed.size() / 2 + 1;
  const uint32_t first_hashed = entries.size() + 1;
  for (DynsymEntry& entry : hashed) entry.bucket = entry.hash % bucket_count;
  std::stable_sort(hashed.begin(), hashed.end(),
                   [](const DynsymEntry& a, const DynsymEntry& b) { return a.bucket < b.bucket; });
  entries.insert(entries.end(), hashed.begin(), hashed.end());
  for (size_t at = 0; at < entries.size(); ++at)
    linker.slots_for(*entries[at].symbol).dynamic_index = at + 1;

  OutputSection& table = linker.new_output(".dynsym", SHT_DYNSYM, SHF_ALLOC, 8, sizeof(Elf64_Sym));
  linker.made.dynsym = &table;
  table.link = &dynstr;
  table.info = 1;
  table.append((entries.size() + 1) * sizeof(Elf64_Sym), [&linker, entries](uint8_t* out) {
    for (size_t at = 0; at < entries.size(); ++at)
      store_unaligned(out + (at + 1) * sizeof(Elf64_Sym), dynamic_entry(linker, entries[at]));
  });
  if (linker.request.gnu_hash) make_gnu_hash(linker, hashed, first_hashed, bucket_count);
  if (linker.request.sysv_hash) make_sysv_hash(linker, entries);
  make_versions(linker, entries, strings, dynstr);
}

}  // namespace omos::linker

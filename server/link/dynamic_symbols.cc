// Chooses and orders the dynamic symbols, and writes their hash and version tables.
#include "server/link/dynamic_symbols.h"

#include <algorithm>
#include <numeric>

#include "server/link/output_symbols.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

struct DynsymEntry {
  Symbol* symbol;
  uint32_t name;
  uint32_t name_size;
  uint32_t hash;
  uint32_t sysv_hash;
  bool findable;  // ld.so may find it here
};

void make_gnu_hash(Linker& linker, std::span<const DynsymEntry> hashed, uint32_t first,
                   uint32_t bucket_count) {
  constexpr size_t filter_bits_per_symbol = 12;
  std::vector<uint32_t> hashes(hashed.size());
  std::ranges::transform(hashed, hashes.begin(), &DynsymEntry::hash);
  OutputSection& section = linker.new_output(".gnu.hash", SHT_GNU_HASH, SHF_ALLOC, 8);
  section.link = linker.made.dynsym;
  for (std::string& array : encode_gnu_hash(hashes, first, bucket_count, filter_bits_per_symbol))
    section.append(std::move(array));
}

void make_sysv_hash(Linker& linker, std::span<const DynsymEntry> entries) {
  std::vector<uint32_t> hashes(entries.size());
  std::ranges::transform(entries, hashes.begin(), &DynsymEntry::sysv_hash);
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
    if (library.version_name(version).empty()) return VER_NDX_GLOBAL;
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

void make_versions(Linker& linker, std::span<const DynsymEntry> entries, DynamicStrings& strings,
                   const OutputSection& dynstr) {
  VersionNeeds needs(linker);
  std::vector<uint16_t> numbers{VER_NDX_LOCAL};
  for (const DynsymEntry& entry : entries) {
    if (&entry + 8 < std::to_address(entries.end())) __builtin_prefetch((&entry)[8].symbol);
    const Symbol& symbol = *entry.symbol;
    numbers.push_back(
        symbol.from_library()
            ? needs.number(static_cast<const SharedFile&>(*symbol.file), symbol.version)
        : symbol.defined() ? symbol.version
                           : uint16_t{VER_NDX_GLOBAL});
  }
  if (linker.made.relr != nullptr)  // glibc refuses RELR from a file that does not ask for it
    for (const auto& library : linker.libraries)
      for (size_t version = 0; library->needed && version < library->version_names.size();
           ++version)
        if (library->version_names[version] == "GLIBC_ABI_DT_RELR") needs.number(*library, version);
  linker.needed_versions = needs.libraries();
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

// The symbols for ld.so, in the order in which they were entered. Their names go into .dynstr.
std::vector<std::vector<DynsymEntry>> choose_entries(Linker& linker, OutputSection& dynstr) {
  std::vector<std::vector<DynsymEntry>> batches(linker.symbol_batches());
  linker.workers.for_each_index(batches.size(), [&](size_t number) {
    for (Symbol* symbol : linker.symbol_batch(number)) {
      if ((!symbol->exported && !symbol->imported) || symbol->dead()) continue;
      const std::string_view name = dynamic_name(*symbol);
      const bool findable = symbol->defined_here() || symbol->copied || symbol->address_is_plt;
      batches[number].push_back({symbol, 0, static_cast<uint32_t>(name.size()),
                                 findable ? gnu_hash(name) : 0,
                                 linker.request.sysv_hash ? sysv_hash(name) : 0, findable});
    }
  });
  for (std::vector<DynsymEntry>& batch : batches) {
    uint64_t end = dynstr.size;
    for (DynsymEntry& entry : batch) entry.name = std::exchange(end, end + entry.name_size + 1);
    if (end > UINT32_MAX) fail("the names of dynamic symbols exceed 4 GiB");
    dynstr.append(end - dynstr.size, [batch](uint8_t* out) {
      for (const DynsymEntry& entry : batch)
        std::memcpy(out + (entry.name - batch[0].name), entry.symbol->name_data, entry.name_size);
    });
  }
  return batches;
}

}  // namespace

uint32_t DynamicStrings::add(std::string_view text) {
  const auto [known, is_new] = offsets_.emplace(text, dynstr_.size);
  if (is_new) dynstr_.append(known->first + '\0');
  return known->second;
}

void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, OutputSection& dynstr) {
  const std::vector<std::vector<DynsymEntry>> batches = choose_entries(linker, dynstr);
  size_t count = 0;
  size_t hashed_count = 0;
  for (const std::vector<DynsymEntry>& batch : batches) {
    count += batch.size();
    hashed_count += std::ranges::count_if(batch, &DynsymEntry::findable);
  }
  // A counting sort: first those that are in no bucket, then the others by bucket.
  const uint32_t bucket_count = hashed_count / 2 + 1;
  const auto rank_of = [&](const DynsymEntry& entry) {
    return entry.findable ? entry.hash % bucket_count + 1 : 0;
  };
  std::vector<uint32_t> next(bucket_count + 1);
  for (const std::vector<DynsymEntry>& batch : batches)
    for (const DynsymEntry& entry : batch) ++next[rank_of(entry)];
  linker.slots.reserve(linker.slots.size() + count);
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
  const std::span<DynsymEntry> entries = linker.arena.zeros<DynsymEntry>(count);
  for (const std::vector<DynsymEntry>& batch : batches) {
    for (const DynsymEntry& entry : batch) {
      if (&entry + 8 < std::to_address(batch.end())) __builtin_prefetch((&entry)[8].symbol, 1);
      const uint32_t index = next[rank_of(entry)]++;
      entries[index] = entry;
      linker.slots_for(*entry.symbol).dynamic_index = index + 1;
    }
  }

  // Tools know a version's own symbol by its sharing the version's string.
  for (const DefinedVersion& version : linker.versions)
    if (const Symbol* symbol = linker.symbols.find(version.name);
        symbol != nullptr && symbol->exported && !symbol->dead())
      entries[linker.slots_of(*symbol).dynamic_index - 1].name = strings.add(version.name);

  OutputSection& table = linker.new_output(".dynsym", SHT_DYNSYM, SHF_ALLOC, 8, sizeof(Elf64_Sym));
  linker.made.dynsym = &table;
  table.link = &dynstr;
  table.info = 1;
  table.append(std::string(sizeof(Elf64_Sym), '\0'));
  table.append_records<Elf64_Sym>(std::span<const DynsymEntry>(entries),
                                  [&linker](const DynsymEntry& entry) {
                                    Elf64_Sym raw = dynamic_entry(linker, *entry.symbol);
                                    raw.st_name = entry.name;
                                    return raw;
                                  });
  if (linker.request.gnu_hash)
    make_gnu_hash(linker, entries.last(hashed_count), count - hashed_count + 1, bucket_count);
  if (linker.request.sysv_hash) make_sysv_hash(linker, entries);
  make_versions(linker, entries, strings, dynstr);
}

}  // namespace omos::linker

// The layouts of DT_SYMTAB, DT_GNU_HASH, DT_VERSYM and DT_VERNEED.
#include "server/emit/views/symbol_table.h"

#include <algorithm>
#include <bit>

#include "server/elf/symbol_encoding.h"

namespace omos::modules {
namespace {

uint32_t add_string(std::string& strings, std::string_view text) {
  const size_t offset = strings.size();
  strings.append(text).push_back('\0');
  return offset;
}

// Returns the indices of the versions that are left.
std::set<uint16_t> encode_versions(const ElfModule& elf, const TableEdit& edit,
                                   SymbolTables& tables) {
  std::set<uint16_t> indices;
  std::map<std::string, std::vector<const SymbolVersion*>> by_file;
  for (const SymbolVersion& version : elf.versions()) {
    const auto renamed = edit.version_files.find(version.file);
    const std::string& file = renamed == edit.version_files.end() ? version.file : renamed->second;
    if (!file.empty()) by_file[file].push_back(&version);
    if (!file.empty() || version.file.empty()) indices.insert(version.index);
  }
  for (const auto& [file, versions] : by_file) {
    const bool is_last = ++tables.version_file_count == by_file.size();
    const size_t size = sizeof(Elf64_Verneed) + versions.size() * sizeof(Elf64_Vernaux);
    tables.needed_versions += record_text(Elf64_Verneed{
        VER_NEED_CURRENT, static_cast<uint16_t>(versions.size()), add_string(tables.strings, file),
        sizeof(Elf64_Verneed), is_last ? 0 : static_cast<uint32_t>(size)});
    for (const SymbolVersion* version : versions)
      tables.needed_versions += record_text(Elf64_Vernaux{
          sysv_hash(version->name), version->flags,
          static_cast<uint16_t>(version->index | (version->hidden ? hidden_version : 0)),
          add_string(tables.strings, version->name),
          version == versions.back() ? 0 : uint32_t{sizeof(Elf64_Vernaux)}});
  }
  return indices;
}

// `hashes` are those of the symbols from `first` on, sorted by bucket.
std::string encode_hash(const std::vector<uint32_t>& hashes, uint32_t first,
                        uint32_t bucket_count) {
  constexpr uint32_t bloom_shift = 26;
  const uint32_t bloom_size = std::bit_ceil(hashes.size() / 4 + 1);
  std::vector<uint64_t> bloom(bloom_size);
  std::vector<uint32_t> buckets(bucket_count);
  std::string chains;
  for (size_t i = 0; i < hashes.size(); ++i) {
    const uint32_t hash = hashes[i];
    const uint32_t bucket = hash % bucket_count;
    bloom[hash / 64 % bloom_size] |= 1ULL << (hash % 64) | 1ULL << ((hash >> bloom_shift) % 64);
    if (buckets[bucket] == 0) buckets[bucket] = first + i;
    const bool ends_chain = i + 1 == hashes.size() || hashes[i + 1] % bucket_count != bucket;
    chains += record_text((hash & ~1U) | (ends_chain ? 1U : 0U));
  }
  std::string table;
  for (const uint32_t word : {bucket_count, first, bloom_size, bloom_shift})
    table += record_text(word);
  for (const uint64_t word : bloom) table += record_text(word);
  for (const uint32_t word : buckets) table += record_text(word);
  return table + chains;
}

}  // namespace

SymbolTables encode_symbols(const ElfModule& elf, const TableEdit& edit) {
  SymbolTables tables;
  tables.strings = text_of(elf.bytes_at(elf.dynamic_value(DT_STRTAB).value_or(0),
                                        elf.dynamic_value(DT_STRSZ).value_or(0)));
  for (const std::string& name : edit.needed)
    tables.needed.push_back(add_string(tables.strings, name));
  const std::set<uint16_t> versions = encode_versions(elf, edit, tables);

  // Local symbols come first, then those that no lookup finds, then the rest by bucket. An
  // undefined function with a value is found: that is its address throughout a non-PIE program.
  enum Group : uint8_t { local, unhashed, hashed };
  const uint32_t bucket_count = edit.symbols.size() / 3 + 1;
  std::vector<std::tuple<Group, uint32_t, uint32_t>> order;
  for (uint32_t i = 0; i < edit.symbols.size(); ++i) {
    const DynamicSymbol& symbol = edit.symbols[i];
    if (symbol.binding == STB_LOCAL)
      order.emplace_back(local, 0, i);
    else if (!symbol.name.empty() && !symbol.is_defined() && symbol.value == 0)
      order.emplace_back(unhashed, 0, i);
    else if (!symbol.name.empty())
      order.emplace_back(hashed, gnu_hash(symbol.name) % bucket_count, i);
  }
  std::sort(order.begin(), order.end());

  std::vector<uint32_t> hashes;
  tables.new_index.resize(edit.symbols.size());
  for (const auto& [group, bucket, index] : order) {
    const DynamicSymbol& symbol = edit.symbols[index];
    tables.new_index[index] = tables.symbols.size() / sizeof(Elf64_Sym);
    tables.symbols +=
        record_text(Elf64_Sym{symbol.name.empty() ? 0 : add_string(tables.strings, symbol.name),
                              static_cast<uint8_t>(ELF64_ST_INFO(symbol.binding, symbol.type)),
                              symbol.visibility, symbol.section, symbol.value, symbol.size});
    uint16_t version = group == local ? VER_NDX_LOCAL : VER_NDX_GLOBAL;
    if (versions.contains(symbol.version_index))
      version = symbol.version_index | (symbol.version_hidden ? hidden_version : 0);
    if (!versions.empty()) tables.symbol_versions += record_text(version);
    if (group == local) ++tables.local_count;
    if (group == hashed) hashes.push_back(gnu_hash(symbol.name));
  }
  tables.gnu_hash = encode_hash(hashes, order.size() - hashes.size(), bucket_count);
  return tables;
}

}  // namespace omos::modules

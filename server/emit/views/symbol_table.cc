// Orders a view's symbols as DT_GNU_HASH requires, and keeps the versions that are still needed.
#include "server/emit/views/symbol_table.h"

#include <algorithm>

#include "base/text.h"
#include "server/elf/symbol_encoding.h"

namespace omos::modules {
namespace {

// Returns the indices of the versions that are left.
std::set<uint16_t> encode_versions(const ElfModule& elf, const TableEdit& edit,
                                   ViewSymbolTables& tables) {
  std::set<uint16_t> indices;
  std::map<std::string_view, std::vector<NeededVersion>> by_file;
  std::vector<SymbolVersion> all = elf.versions();
  all.insert(all.end(), edit.added_versions.begin(), edit.added_versions.end());
  for (const SymbolVersion& version : all) {
    const auto renamed = edit.version_files.find(version.file);
    const std::string& file = renamed == edit.version_files.end() ? version.file : renamed->second;
    const uint16_t index = version.index | (version.hidden ? hidden_version : 0);
    if (!file.empty()) by_file[file].push_back({version.name, index, version.flags});
    if (!file.empty() || version.file.empty()) indices.insert(version.index);
  }
  std::vector<VersionsOfLibrary> libraries;
  libraries.reserve(by_file.size());
  for (auto& [file, versions] : by_file) libraries.push_back({file, std::move(versions)});
  tables.version_file_count = libraries.size();
  tables.needed_versions = encode_needed_versions(
      libraries, [&](std::string_view name) { return tables.strings.add(name); });
  return indices;
}

}  // namespace

ViewSymbolTables encode_symbols(const ElfModule& elf, const TableEdit& edit) {
  ViewSymbolTables tables;
  tables.strings = StringTableBuilder(text_of(elf.bytes_at(
      elf.dynamic_value(DT_STRTAB).value_or(0), elf.dynamic_value(DT_STRSZ).value_or(0))));
  for (const std::string& name : edit.needed) tables.needed.push_back(tables.strings.add(name));
  const std::set<uint16_t> versions = encode_versions(elf, edit, tables);

  // Local symbols come first, then those that no lookup finds, then the rest by bucket. An
  // undefined function with a value is found: that is its address throughout a non-PIE program.
  enum SymbolGroup : uint8_t { local, unhashed, hashed };
  const uint32_t bucket_count = edit.symbols.size() / 3 + 1;
  std::vector<std::tuple<SymbolGroup, uint32_t, uint32_t>> order;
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
        record_text(Elf64_Sym{symbol.name.empty() ? 0 : tables.strings.add(symbol.name),
                              static_cast<uint8_t>(ELF64_ST_INFO(symbol.binding, symbol.type)),
                              symbol.visibility, symbol.section, symbol.value, symbol.size});
    uint16_t version = group == local ? VER_NDX_LOCAL : VER_NDX_GLOBAL;
    if (versions.contains(symbol.version_index))
      version = symbol.version_index | (symbol.version_hidden ? hidden_version : 0);
    if (!versions.empty()) tables.symbol_versions += record_text(version);
    if (group == local) ++tables.local_count;
    if (group == hashed) hashes.push_back(gnu_hash(symbol.name));
  }
  constexpr size_t filter_bits_per_symbol = 16;
  tables.gnu_hash = join(
      encode_gnu_hash(hashes, order.size() - hashes.size(), bucket_count, filter_bits_per_symbol),
      "");
  return tables;
}

}  // namespace omos::modules

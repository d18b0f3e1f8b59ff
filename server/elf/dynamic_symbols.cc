// A module's dynamic symbols and versions, reached in place through the tables that ld.so uses.
#include <algorithm>

#include "server/elf/elf_file.h"
#include "server/elf/elf_module.h"
#include "server/elf/symbol_encoding.h"

namespace omos {
namespace {

template <typename T>
T record_at(const ElfModule& module, uint64_t address) {
  return load<T>(module.bytes_at(address, sizeof(T)));
}

// DT_GNU_HASH: a header, a Bloom filter, buckets, and one word for each hashed symbol, which holds
// its hash, with the low bit set at the end of a chain.
class GnuHashTable {
 public:
  GnuHashTable(const ElfModule& module, uint64_t address)
      : module_(module),
        header_(record_at<GnuHashHeader>(module, address)),
        filter_(address + sizeof(GnuHashHeader)),
        buckets_(filter_ + 8ULL * header_.filter_words) {}

  uint32_t bucket_count() const { return header_.bucket_count; }
  uint32_t first_hashed() const { return header_.first_hashed; }
  uint32_t bucket(uint64_t number) const {
    return record_at<uint32_t>(module_, buckets_ + 4 * number);
  }
  uint32_t chain(uint32_t symbol) const {
    return bucket(uint64_t{header_.bucket_count} + symbol - header_.first_hashed);
  }
  SymbolFilter filter() const {
    return {module_.bytes_at(filter_, buckets_ - filter_), header_.shift};
  }

 private:
  const ElfModule& module_;
  GnuHashHeader header_;
  uint64_t filter_;
  uint64_t buckets_;
};

}  // namespace

const std::vector<SymbolVersion>& ElfModule::versions() const {
  if (versions_) return *versions_;
  std::vector<SymbolVersion> versions;
  for (const int64_t tag : {DT_VERDEF, DT_VERNEED}) {
    const uint64_t address = dynamic_value(tag).value_or(0);
    if (address == 0) continue;
    const bool needed = tag == DT_VERNEED;
    const auto add = [&](const VersionRecord& record) {
      versions.push_back({std::string(dynamic_string(record.name)),
                          std::string(needed ? dynamic_string(record.library) : ""), record.index,
                          record.flags, record.hidden});
    };
    const Bytes table = bytes_across_segments(address);
    try {
      needed ? for_each_needed_version(table, add) : for_each_defined_version(table, add);
    } catch (const Error&) {
      fail("{}: damaged: a symbol version or its name lies outside its table", path_);
    }
  }
  return versions_.emplace(std::move(versions));
}

DynamicSymbol ElfModule::symbol(uint32_t index) const {
  if (tables_.symbols == 0) fail("{}: damaged: it has no dynamic symbol table", path_);
  const auto entry = record_at<Elf64_Sym>(*this, tables_.symbols + index * sizeof(Elf64_Sym));
  DynamicSymbol symbol{.name = std::string(dynamic_string(entry.st_name)),
                       .value = entry.st_value,
                       .size = entry.st_size,
                       .section = entry.st_shndx,
                       .type = static_cast<uint8_t>(ELF64_ST_TYPE(entry.st_info)),
                       .binding = static_cast<uint8_t>(ELF64_ST_BIND(entry.st_info)),
                       .visibility = static_cast<uint8_t>(ELF64_ST_VISIBILITY(entry.st_other))};
  if (tables_.symbol_versions == 0) return symbol;

  const auto number = record_at<uint16_t>(*this, tables_.symbol_versions + 2ULL * index);
  symbol.version_index = number & ~hidden_version;
  symbol.version_hidden = (number & hidden_version) != 0;
  const auto version = std::ranges::find(versions(), symbol.version_index, &SymbolVersion::index);
  // The base version only names the file.
  if (version != versions().end() && (version->flags & VER_FLG_BASE) == 0) {
    symbol.version = version->name;
    symbol.version_file = version->file;
  }
  return symbol;
}

// No dynamic entry gives the size of the symbol table: it ends after the last symbol in use.
uint32_t ElfModule::count_symbols() const {
  if (tables_.symbols == 0) return 0;
  if (tables_.gnu_hash == 0 && tables_.sysv_hash != 0)
    return record_at<uint32_t>(*this, tables_.sysv_hash + 4);
  uint32_t count = 1;
  if (tables_.gnu_hash != 0) {
    const GnuHashTable table(*this, tables_.gnu_hash);
    uint32_t last = 0;
    for (uint32_t number = 0; number < table.bucket_count(); ++number)
      last = std::max(last, table.bucket(number));
    if (last != 0) {
      while ((table.chain(last) & 1) == 0) ++last;
      return last + 1;
    }
    count = std::max(count, table.first_hashed());
  }
  for (const auto& table : {relocations(), plt_relocations()})
    for (const Elf64_Rela& relocation : table)
      count = std::max<uint32_t>(count, ELF64_R_SYM(relocation.r_info) + 1);
  return count;
}

const std::vector<DynamicSymbol>& ElfModule::symbols() const {
  if (!symbols_) {
    const uint32_t count = count_symbols();
    std::vector<DynamicSymbol> symbols;
    symbols.reserve(bytes_at(tables_.symbols, count * sizeof(Elf64_Sym)).size() /
                    sizeof(Elf64_Sym));
    for (uint32_t index = 0; index < count; ++index) symbols.push_back(symbol(index));
    symbols_ = std::move(symbols);
  }
  return *symbols_;
}

// A large library has few imports among many symbols, so only those are read in full.
SymbolSelection ElfModule::imports() const {
  if (!imports_) {
    const Bytes table = bytes_at(tables_.symbols, count_symbols() * sizeof(Elf64_Sym));
    std::vector<DynamicSymbol> imports;
    for (uint32_t index = 0; index < table.size() / sizeof(Elf64_Sym); ++index)
      if (load<Elf64_Sym>(table, index * sizeof(Elf64_Sym)).st_shndx == SHN_UNDEF)
        if (DynamicSymbol import = symbol(index); !import.name.empty())
          imports.push_back(std::move(import));
    imports_ = std::move(imports);
  }
  return {imports_->begin(), imports_->end()};
}

SymbolSelection ElfModule::definitions() const {
  SymbolSelection selection;
  for (const DynamicSymbol& symbol : symbols())
    if (symbol.is_defined()) selection.emplace_back(symbol);
  return selection;
}

SymbolFilter ElfModule::symbol_filter() const {
  return tables_.gnu_hash != 0 ? GnuHashTable(*this, tables_.gnu_hash).filter() : SymbolFilter{};
}

std::vector<uint32_t> ElfModule::find_symbols(std::string_view name) const {
  std::vector<uint32_t> found;
  const auto consider = [&](uint32_t index) {
    const auto entry = record_at<Elf64_Sym>(*this, tables_.symbols + index * sizeof(Elf64_Sym));
    if (dynamic_string(entry.st_name) == name) found.push_back(index);
  };
  if (tables_.gnu_hash != 0) {
    const GnuHashTable table(*this, tables_.gnu_hash);
    const uint32_t hash = gnu_hash(name);
    if (table.bucket_count() == 0 || !table.filter().may_hold(hash)) return found;
    for (uint32_t index = table.bucket(hash % table.bucket_count()); index != 0;) {
      const uint32_t word = table.chain(index);
      if ((word | 1) == (hash | 1)) consider(index);
      index = (word & 1) != 0 ? 0 : index + 1;
    }
  } else if (tables_.sysv_hash != 0) {
    // DT_HASH: the counts of buckets and of symbols, the buckets, then each symbol's successor.
    const auto word = [&](uint64_t number) {
      return record_at<uint32_t>(*this, tables_.sysv_hash + 4 * number);
    };
    const uint64_t bucket_count = word(0);
    if (bucket_count == 0) return found;
    uint64_t steps_left = bytes().size() / sizeof(Elf64_Sym);
    for (uint32_t index = word(2 + sysv_hash(name) % bucket_count); index != 0;
         index = word(2 + bucket_count + index)) {
      if (steps_left-- == 0) fail("{}: damaged: its hash table has a cycle", path_);
      consider(index);
    }
  }
  return found;
}

std::optional<DynamicSymbol> ElfModule::find_definition(std::string_view name) const {
  for (const uint32_t index : find_symbols(name))
    if (DynamicSymbol found = symbol(index); found.is_defined()) return found;
  return std::nullopt;
}

}  // namespace omos

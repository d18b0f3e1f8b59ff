// Reads symbols and relocations from memory.
#include "bootstrap-loader/freestanding/dynamic_tables.h"

namespace omos::bare {

uint64_t DynamicTables::value(int64_t tag) const {
  for (const Elf64_Dyn* entry = entries_; entry && entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

const char* DynamicTables::find_symbol(Text name) const {
  // The table starts with the counts of buckets, of symbols that it leaves out, and of filter
  // words.
  const auto* const words = table<uint32_t>(DT_GNU_HASH);
  if (!words) return nullptr;
  uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + letter;
  const uint32_t* const buckets = words + 4 + size_t{2} * words[2];
  const uint32_t* const chains = buckets + words[0] - words[1];
  for (uint32_t index = buckets[hash % words[0]]; index != 0; ++index) {
    const Elf64_Sym& symbol = table<Elf64_Sym>(DT_SYMTAB)[index];
    if (symbol.st_shndx != SHN_UNDEF && name == string(symbol.st_name))
      return reinterpret_cast<const char*>(bias_ + symbol.st_value);
    if ((chains[index] & 1) != 0) break;
  }
  return nullptr;
}

// DT_GNU_HASH leaves out the first symbols, unless it holds none; DT_HASH has the count of all.
std::span<const Elf64_Sym> DynamicTables::unhashed_symbols() const {
  const auto* const words = table<uint32_t>(DT_GNU_HASH);
  return words && words[1] > 1 ? std::span(table<Elf64_Sym>(DT_SYMTAB), words[1]) : symbols();
}

// No entry gives their number. They end with the last that is hashed or relocated.
std::span<const Elf64_Sym> DynamicTables::symbols() const {
  const auto* const first = table<Elf64_Sym>(DT_SYMTAB);
  if (const auto* const words = table<uint32_t>(DT_HASH)) return {first, words[1]};
  uint64_t last = 0;
  if (const auto* const words = table<uint32_t>(DT_GNU_HASH)) {
    const uint32_t* const buckets = words + 4 + size_t{2} * words[2];
    for (const uint32_t index : std::span(buckets, words[0])) last = index > last ? index : last;
    while (last != 0 && (buckets[words[0] + last - words[1]] & 1) == 0) ++last;
  }
  if (last != 0) return {first, last + 1};
  const auto search = [&](int64_t tag, int64_t size_tag) {
    for (const Elf64_Rela& each :
         std::span(table<Elf64_Rela>(tag), value(size_tag) / sizeof(Elf64_Rela)))
      last = ELF64_R_SYM(each.r_info) > last ? ELF64_R_SYM(each.r_info) : last;
  };
  search(DT_RELA, DT_RELASZ);
  search(DT_JMPREL, DT_PLTRELSZ);
  return {first, first ? last + 1 : 0};
}

bool DynamicTables::needs_only(Text libraries) const {
  for (const Elf64_Dyn* entry = entries_; entry && entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == DT_NEEDED && !is_listed(string(entry->d_un.d_val), libraries)) return false;
  return true;
}

bool DynamicTables::imports_any(Text functions) const {
  const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
  const char* const names = table<char>(DT_STRTAB);
  // Most names are ruled out by their first two letters, without a search of the list.
  const auto bit_of = [](const char* name) { return uint64_t{1} << (name[0] * 7 + name[1]) % 64U; };
  uint64_t filter = 0;
  for (Text rest = functions; !rest.empty();) filter |= bit_of(take_piece(rest, ' ').data());

  const auto search = [&](int64_t tag, int64_t size_tag, size_t first) {
    const auto* const relocations = table<Elf64_Rela>(tag);
    for (size_t index = first, end = value(size_tag) / sizeof(Elf64_Rela); index < end; ++index) {
      const uint64_t info = relocations[index].r_info;
      if (!fills_slot_with_function(ELF64_R_TYPE(info))) continue;
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(info)];
      const char* const name = names + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF && (filter & bit_of(name)) != 0 &&
          is_listed(name, functions))
        return true;
    }
    return false;
  };
  return search(DT_JMPREL, DT_PLTRELSZ, 0) || search(DT_RELA, DT_RELASZ, value(DT_RELACOUNT));
}

}  // namespace omos::bare

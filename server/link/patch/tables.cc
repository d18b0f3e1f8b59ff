// Each object's entries form a run, which its successor takes over or, if it has more, leaves
// empty. Dynamic symbols are hashed in the System V way, whose chains can take a further one.
#include "server/link/patch/tables.h"

#include <algorithm>

#include "server/link/output_symbols.h"

namespace omos::linker {
namespace {

// Neither ld.so nor a debugger finds a name by this.
constexpr Elf64_Sym no_definition{.st_info = ELF64_ST_INFO(STB_WEAK, STT_NOTYPE)};

template <typename Record>
uint32_t append_entries(OutputSection& table, size_t count) {
  return take_room(table, count * sizeof(Record)) / sizeof(Record);
}

template <typename Record, typename TakeEntries>
void refill(const OutputSection& table, EntryRun& run, std::vector<Record> records,
            const Record& blank, const TakeEntries& take_entries, PatchBuffer& buffer) {
  if (records.size() > run.count) {
    refill(table, run, {}, blank, take_entries, buffer);
    run.count = records.size() + records.size() / 4 + 4;
    run.first = take_entries(run.count);
  }
  records.resize(run.count, blank);
  buffer.write(table, run.first * sizeof(Record), records_text(records));
}

void write_keeping_name(const OutputSection& table, uint32_t index, const Elf64_Sym& entry,
                        PatchBuffer& buffer) {
  buffer.write(table, index * sizeof entry + sizeof entry.st_name,
               record_text(entry).substr(sizeof entry.st_name));
}

bool is_listed(const Symbol& symbol) {
  return symbol.defined_here() ? !symbol.dead() : symbol.imported;
}

}  // namespace

uint32_t Tables::add_string(std::string_view table, std::string_view text, PatchBuffer& buffer) {
  OutputSection& strings = *linker_.find_output(table);
  const uint64_t offset = take_room(strings, text.size() + 1);
  buffer.write(strings, offset, text);
  return offset;
}

uint32_t Tables::take_local_entries(uint32_t count) {
  EntryRun& spare = linker_.spare_local_symbols;
  if (count > spare.count) cannot_patch(".symtab has no more room");
  spare.count -= count;
  return std::exchange(spare.first, spare.first + count);
}

void Tables::replace_local_symbols(const Replacement& replacement, PatchBuffer& buffer) {
  ObjectFile& file = *replacement.fresh;
  std::vector<Elf64_Sym> entries;
  Symbol scratch;
  for (const uint32_t index : listed_locals(linker_, file)) {
    Elf64_Sym& entry =
        entries.emplace_back(table_entry(linker_, file.symbol(index, scratch)).symbol);
    entry.st_name = add_string(".strtab", file.strings.at(file.elf_symbols[index].st_name), buffer);
  }
  file.local_symbols = replacement.old->local_symbols;
  refill(
      *linker_.find_output(".symtab"), file.local_symbols, std::move(entries), Elf64_Sym{},
      [&](uint32_t count) { return take_local_entries(count); }, buffer);
}

void Tables::write_global(Symbol& symbol, PatchBuffer& buffer) {
  write_static(symbol, buffer);
  if (linker_.made.dynsym != nullptr) write_dynamic(symbol, buffer);
}

void Tables::write_static(Symbol& symbol, PatchBuffer& buffer) {
  OutputSection& table = *linker_.find_output(".symtab");
  uint32_t index = linker_.slots_of(symbol).static_index;
  const bool is_local = becomes_local(linker_, symbol);
  if (const bool was_local = index < table.info;
      index != 0 && (!is_listed(symbol) || was_local != is_local)) {
    buffer.write(table, index * sizeof(Elf64_Sym),
                 record_text(was_local ? Elf64_Sym{} : no_definition));
    index = linker_.slots_for(symbol).static_index = 0;
  }
  if (!is_listed(symbol)) return;
  if (index == 0) {
    index = is_local ? take_local_entries(1) : append_entries<Elf64_Sym>(table, 1);
    linker_.slots_for(symbol).static_index = index;
    buffer.write(table, index * sizeof(Elf64_Sym),
                 record_text(add_string(".strtab", symbol.name(), buffer)));
  }
  write_keeping_name(table, index, static_entry(linker_, symbol).symbol, buffer);
}

void Tables::write_dynamic(Symbol& symbol, PatchBuffer& buffer) {
  const bool is_needed = (symbol.exported || symbol.imported) && !symbol.dead();
  if (is_needed && linker_.slots_of(symbol).dynamic_index == 0)
    linker_.slots_for(symbol).dynamic_index = add_dynamic(symbol, buffer);
  if (const uint32_t index = linker_.slots_of(symbol).dynamic_index; index != 0)
    write_keeping_name(*linker_.made.dynsym, index,
                       is_needed ? dynamic_entry(linker_, symbol) : no_definition, buffer);
}

uint16_t Tables::version_number(const Symbol& symbol) const {
  if (!symbol.from_library()) return VER_NDX_GLOBAL;
  const auto& library = static_cast<const SharedFile&>(*symbol.file);
  const std::string_view name = library.version_name(symbol.version);
  if (name.empty()) return VER_NDX_GLOBAL;
  for (const VersionsOfLibrary& needed : linker_.needed_versions)
    for (const NeededVersion& version : needed.versions)
      if (needed.library == library.soname && version.name == name) return version.index;
  cannot_patch("{} is the first symbol of version {}", symbol.display_name(), name);
}

uint32_t Tables::add_dynamic(const Symbol& symbol, PatchBuffer& buffer) {
  const uint32_t index = append_entries<Elf64_Sym>(*linker_.made.dynsym, 1);
  buffer.write(*linker_.made.dynsym, index * sizeof(Elf64_Sym),
               record_text(add_string(".dynstr", symbol.name(), buffer)));
  const uint16_t version = version_number(symbol);
  if (OutputSection* versions = linker_.find_output(".gnu.version"))
    buffer.write(*versions, take_room(*versions, sizeof version), record_text(version));

  // Its words: the numbers of buckets and of symbols, the buckets, and each symbol's successor.
  OutputSection& hash = *linker_.find_output(".hash");
  const uint64_t bucket =
      (2 + sysv_hash(symbol.name()) % buffer.read<uint32_t>(hash, 0)) * sizeof index;
  buffer.write(hash, take_room(hash, sizeof index),
               record_text(buffer.read<uint32_t>(hash, bucket)));
  buffer.write(hash, bucket, record_text(index));
  buffer.write(hash, sizeof index, record_text(index + 1));
  return index;
}

void Tables::write_relocations(RelocationRuns& runs, target::DynamicRelocations relocations,
                               PatchBuffer& buffer) {
  OutputSection* table = linker_.made.rela_dyn;
  if (table == nullptr && relocations.relative.empty() && relocations.symbolic.empty()) return;
  OutputSection* data = linker_.find_output(".bss");
  if (table == nullptr || data == nullptr) cannot_patch("there is no room for relocations");
  if (idle_word_ == 0) idle_word_ = data->address + take_room(*data, 8, 8);
  const Elf64_Rela idle = target::idle_relocation(idle_word_);
  const auto append = [&](uint32_t count) { return append_entries<Elf64_Rela>(*table, count); };
  refill(*table, runs.relative, std::move(relocations.relative), idle, append, buffer);
  refill(*table, runs.symbolic, std::move(relocations.symbolic), idle, append, buffer);
}

}  // namespace omos::linker

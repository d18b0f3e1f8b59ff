// Writes .symtab and .strtab.
#include "server/link/output_symbols.h"

#include <algorithm>

#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

void set_section(TableEntry& entry, const OutputSection& section) {
  const bool fits = section.index < SHN_LORESERVE;
  entry.symbol.st_shndx = fits ? section.index : SHN_XINDEX;
  entry.section = fits ? 0 : section.index;
}

// One of: a file's local symbol, a global one, or an output section's symbol.
struct SymtabItem {
  ObjectFile* file = nullptr;
  uint32_t index = 0;
  uint32_t name_size = 0;
  Symbol* global = nullptr;
  const OutputSection* section = nullptr;

  const char* name() const {
    if (file != nullptr) return file->strings.unchecked(file->elf_symbols[index].st_name);
    return global != nullptr ? global->name_data : "";
  }
};

// Symbols that follow each other in the table. One thread chooses them, and one writes them.
struct SymtabRun {
  std::span<const SymtabItem> items;
  uint64_t names_size = 0;
};

bool is_stripped(const Linker& linker, std::string_view name) {
  const auto& kept = linker.request.kept_symbols;
  return kept && !std::ranges::binary_search(*kept, name);
}

// Whatever is stripped, these stay: kept relocations and groups refer to them.
std::vector<bool> needed_locals(const ObjectFile& file) {
  std::vector<bool> needed(file.first_global);
  const auto need = [&](size_t index) {
    if (index < needed.size()) needed[index] = true;
  };
  for (const InputSection& section : file.sections)
    for (const Elf64_Rela relocation : section.relocations) need(ELF64_R_SYM(relocation.r_info));
  for (const SectionGroup& group : file.groups) need(group.signature);
  return needed;
}

TableEntry entry_of(const Linker& linker, const SymtabItem& listed) {
  TableEntry entry{};
  if (listed.file != nullptr) {
    Symbol scratch;
    return table_entry(linker, listed.file->symbol(listed.index, scratch));
  }
  if (listed.global != nullptr) {
    entry = static_entry(linker, *listed.global);
  } else if (listed.section != nullptr) {
    entry.symbol.st_info = ELF64_ST_INFO(STB_LOCAL, STT_SECTION);
    entry.symbol.st_value = listed.section->address;
    set_section(entry, *listed.section);
  } else {
    // A file symbol without a name ends the last file's locals, for debuggers.
    entry.symbol.st_info = ELF64_ST_INFO(STB_LOCAL, STT_FILE);
    entry.symbol.st_shndx = SHN_ABS;
  }
  return entry;
}

class SymtabWriter {
 public:
  explicit SymtabWriter(Linker& linker) : linker_(linker) {
    const bool many_sections = linker.outputs.size() + 8 >= SHN_LORESERVE;
    table_ = &linker.new_output(".symtab", SHT_SYMTAB, 0, 8, sizeof(Elf64_Sym));
    table_->link = strings_ = &linker.new_output(".strtab", SHT_STRTAB, 0);
    table_->append(std::string(sizeof(Elf64_Sym), '\0'));
    strings_->append(std::string(1, '\0'));
    if (!many_sections) return;
    indices_ = &linker.new_output(".symtab_shndx", SHT_SYMTAB_SHNDX, 0, 4, 4);
    indices_->link = table_;
    indices_->append(std::string(4, '\0'));
  }

  void run() {
    if (linker_.keeps_relocations()) add_sections();
    const size_t files = linker_.objects.size();
    const size_t batches = linker_.symbol_batches();
    std::vector<SymtabRun> locals(files + batches);
    std::vector<SymtabRun> globals(batches);
    linker_.workers.for_each_index(files + batches, [&](size_t number) {
      if (number < files) {
        locals[number] = choose_locals(*linker_.objects[number]);
      } else {
        std::tie(locals[number], globals[number - files]) = choose_globals(number - files);
      }
    });
    for (size_t number = 0; number < locals.size(); ++number) {
      if (number == files && !linker_.relocatable()) append(run_of({{}}));
      if (number < files)
        linker_.objects[number]->local_symbols = {
            count_, static_cast<uint32_t>(locals[number].items.size())};
      append(locals[number]);
    }
    if (linker_.request.leaves_room) leave_room_for_locals();
    table_->info = count_;
    for (const SymtabRun& run : globals) append(run);
  }

 private:
  SymtabRun run_of(const std::vector<SymtabItem>& items) const {
    SymtabRun run{linker_.arena.copy_of(items)};
    for (const SymtabItem& item : items) run.names_size += item.name_size + 1;
    return run;
  }

  void add_sections() {
    std::vector<SymtabItem> items;
    for (OutputSection* section : linker_.outputs) {
      if (section->kept_relocations != nullptr) section->kept_relocations->link = table_;
      if (section->members.empty() && section != linker_.made.eh_frame) continue;
      section->symbol_index = count_ + items.size();
      items.push_back({.section = section});
    }
    append(run_of(items));
  }

  SymtabRun choose_locals(ObjectFile& file) const {
    std::vector<SymtabItem> items;
    for (const uint32_t index : listed_locals(linker_, file)) {
      SymtabItem& item = items.emplace_back(&file, index);
      item.name_size = std::strlen(item.name());
    }
    return run_of(items);
  }

  // Local symbols must come before all others, so a patch cannot append them.
  void leave_room_for_locals() {
    uint32_t most = 0;
    for (const auto& file : linker_.objects) most = std::max(most, file->local_symbols.count);
    linker_.spare_local_symbols = {count_, 2 * most + 2048};
    count_ += linker_.spare_local_symbols.count;
    table_->size = uint64_t{count_} * sizeof(Elf64_Sym);
  }

  // Those that become local, and the others.
  std::pair<SymtabRun, SymtabRun> choose_globals(size_t batch) const {
    std::vector<SymtabItem> locals;
    std::vector<SymtabItem> globals;
    const bool keeps_all = linker_.keeps_relocations();
    for (Symbol* symbol : linker_.symbol_batch(batch)) {
      const bool listed = symbol->defined_here()
                              ? !symbol->dead()
                              : symbol->imported || (keeps_all && symbol->in_object);
      if (listed && (keeps_all || !is_stripped(linker_, symbol->name())))
        (becomes_local(linker_, *symbol) ? locals : globals)
            .push_back({.name_size = symbol->name_size, .global = symbol});
    }
    return {run_of(locals), run_of(globals)};
  }

  void number(const SymtabItem& item, uint32_t index) {
    Symbol* symbol = item.global;
    if (item.file != nullptr && linker_.keeps_relocations())
      symbol = &linker_.local_record(*item.file, item.index);
    if (symbol != nullptr) linker_.slots_for(*symbol).static_index = index;
  }

  void append(const SymtabRun& run) {
    const Linker& linker = linker_;
    const std::span<const SymtabItem> items = run.items;
    const bool is_numbered = linker.keeps_relocations() || linker.request.leaves_room;
    for (size_t at = 0; is_numbered && at < items.size(); ++at) number(items[at], count_ + at);
    count_ += items.size();
    if (strings_->size + run.names_size > UINT32_MAX) fail("symbol names exceed 4 GiB");
    table_->append(items.size() * sizeof(Elf64_Sym),
                   [&linker, items, first_name = strings_->size](uint8_t* out) {
                     uint32_t name = first_name;
                     for (const SymtabItem& listed : items) {
                       Elf64_Sym symbol = entry_of(linker, listed).symbol;
                       symbol.st_name = listed.name_size != 0 ? name : 0;
                       store_unaligned(out, symbol);
                       out += sizeof(symbol);
                       name += listed.name_size + 1;
                     }
                   });
    strings_->append(run.names_size, [items](uint8_t* out) {
      for (const SymtabItem& listed : items) {
        std::memcpy(out, listed.name(), listed.name_size);
        out += listed.name_size + 1;
      }
    });
    if (indices_ != nullptr)
      indices_->append_records<uint32_t>(
          items, [&linker](const SymtabItem& listed) { return entry_of(linker, listed).section; });
  }

  Linker& linker_;
  OutputSection* table_;
  OutputSection* strings_;
  OutputSection* indices_ = nullptr;
  uint32_t count_ = 1;
};

}  // namespace

std::vector<uint32_t> listed_locals(const Linker& linker, ObjectFile& file) {
  const LinkRequest& request = linker.request;
  const Locals kept = request.strip == Strip::all ? Locals::none : request.kept_locals;
  std::vector<bool> needed;
  if (linker.keeps_relocations()) needed = needed_locals(file);
  std::vector<uint32_t> listed;
  Symbol scratch;
  for (uint32_t index = 1; index < file.first_global; ++index) {
    const Elf64_Sym raw = file.elf_symbols[index];
    const bool is_needed = !needed.empty() && needed[index];
    if (ELF64_ST_TYPE(raw.st_info) == STT_SECTION || (kept == Locals::none && !is_needed)) continue;
    const char* name = file.strings.unchecked(raw.st_name);
    const bool is_label = name[0] == '\0' || (name[0] == '.' && name[1] == 'L');
    if ((!is_needed && ((kept == Locals::named && is_label) || is_stripped(linker, name))) ||
        file.symbol(index, scratch).dead())
      continue;
    listed.push_back(index);
  }
  return listed;
}

bool becomes_local(const Linker& linker, const Symbol& symbol) {
  if (!symbol.defined_here()) return false;
  if (linker.relocatable()) return symbol.confined && !symbol.common;
  return symbol.hidden() || symbol.version == VER_NDX_LOCAL;
}

TableEntry static_entry(const Linker& linker, const Symbol& symbol) {
  TableEntry entry = table_entry(linker, symbol);
  if (becomes_local(linker, symbol))
    entry.symbol.st_info = ELF64_ST_INFO(STB_LOCAL, ELF64_ST_TYPE(entry.symbol.st_info));
  return entry;
}

TableEntry table_entry(const Linker& linker, const Symbol& symbol) {
  TableEntry entry{
      {0, static_cast<uint8_t>(ELF64_ST_INFO(symbol.binding, symbol.type)), symbol.visibility}};
  Elf64_Sym& raw = entry.symbol;
  if (!symbol.defined_here() && !symbol.copied) {
    const bool weak =
        !symbol.strong_reference && (symbol.defined() || !symbol.wanted || !linker.relocatable());
    raw.st_info = ELF64_ST_INFO(weak ? STB_WEAK : STB_GLOBAL, symbol.type);
    // An undefined function with a value tells ld.so that its address is this PLT entry.
    if (symbol.address_is_plt) raw.st_value = target::plt_address(linker, symbol);
    return entry;
  }
  raw.st_size = symbol.size();
  if (symbol.common && linker.relocatable()) {
    raw.st_shndx = symbol.section->large ? target::large_common_index : SHN_COMMON;
    raw.st_value = symbol.section->alignment();
    return entry;
  }
  raw.st_value = symbol.address() - (symbol.type == STT_TLS ? linker.tls_start : 0);
  raw.st_shndx = SHN_ABS;
  if (symbol.section != nullptr) set_section(entry, *symbol.section->output);
  return entry;
}

Elf64_Sym dynamic_entry(const Linker& linker, const Symbol& symbol) {
  Elf64_Sym raw = table_entry(linker, symbol).symbol;
  if (raw.st_shndx == SHN_XINDEX) raw.st_shndx = 1;      // ld.so only asks whether it is defined
  if (symbol.address_is_plt && symbol.defined_here()) {  // an IFUNC that was bound here
    raw.st_info = ELF64_ST_INFO(symbol.binding, STT_FUNC);
    raw.st_value = target::plt_address(linker, symbol);
    raw.st_size = 0;
  }
  return raw;
}

std::string_view dynamic_name(const Symbol& symbol) {
  const std::string_view name = symbol.name();
  return symbol.has_version_suffix ? name.substr(0, name.rfind('@')) : name;
}

// Debuggers and profilers name addresses by .symtab. This chooses the symbols that it lists, with
// the local ones first as ELF requires. Their values are filled in when the output is written.
void make_symbol_table(Linker& linker) {
  if (linker.request.strip != Strip::all || linker.keeps_relocations()) SymtabWriter(linker).run();
}

}  // namespace omos::linker

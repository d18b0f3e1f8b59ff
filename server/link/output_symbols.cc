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
  const Symbol* global = nullptr;
  const OutputSection* section = nullptr;

  const char* name() const {
    if (file != nullptr) return file->strings.at(file->elf_symbols[index].st_name).data();
    return global != nullptr ? global->name_data : "";
  }
};

bool becomes_local(const Linker& linker, const Symbol& symbol) {
  if (!symbol.defined_here()) return false;
  if (linker.relocatable()) return symbol.confined && !symbol.common;
  return symbol.hidden() || symbol.version == VER_NDX_LOCAL;
}

TableEntry entry_of(const Linker& linker, const SymtabItem& listed) {
  TableEntry entry{};
  if (listed.file != nullptr) {
    Symbol scratch;
    return table_entry(linker, listed.file->symbol(listed.index, scratch));
  }
  if (listed.global != nullptr) {
    entry = table_entry(linker, *listed.global);
    if (becomes_local(linker, *listed.global))
      entry.symbol.st_info = ELF64_ST_INFO(STB_LOCAL, ELF64_ST_TYPE(entry.symbol.st_info));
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
    for (const auto& file : linker_.objects) add_locals(*file);
    if (!linker_.relocatable()) add({});
    linker_.symbols.for_each([&](Symbol& symbol) {
      if (becomes_local(linker_, symbol) && !symbol.dead()) add_global(symbol);
    });
    table_->info = count_;
    linker_.symbols.for_each([&](Symbol& symbol) {
      const bool used = symbol.imported || (linker_.keeps_relocations() && symbol.in_object);
      if (symbol.defined_here() ? !becomes_local(linker_, symbol) && !symbol.dead() : used)
        add_global(symbol);
    });
    end_batch();
  }

 private:
  void add_sections() {
    for (OutputSection* section : linker_.outputs) {
      if (section->kept_relocations != nullptr) section->kept_relocations->link = table_;
      if (section->members.empty() && section != linker_.made.eh_frame) continue;
      section->symbol_index = count_;
      add({.section = section});
    }
  }

  bool is_stripped(std::string_view name) const {
    const auto& kept = linker_.request.kept_symbols;
    return kept && !linker_.keeps_relocations() && !std::ranges::binary_search(*kept, name);
  }

  void add_locals(ObjectFile& file) {
    const Locals kept = linker_.keeps_relocations() ? Locals::all : linker_.request.kept_locals;
    if (kept == Locals::none) return;
    for (uint32_t index = 1; index < file.first_global; ++index) {
      Symbol scratch;
      const Symbol& symbol = file.symbol(index, scratch);
      if (symbol.type == STT_SECTION || symbol.dead()) continue;
      const std::string_view name = file.strings.at(file.elf_symbols[index].st_name);
      if (is_stripped(name) || (kept == Locals::named && (name.empty() || name.starts_with(".L"))))
        continue;
      if (linker_.keeps_relocations()) {
        if (file.symbols[index] == nullptr)
          file.symbols[index] = &linker_.local_symbols.emplace_back(symbol);
        linker_.slots_for(*file.symbols[index]).static_index = count_;
      }
      add({&file, index, static_cast<uint32_t>(name.size())});
    }
  }

  void add_global(Symbol& symbol) {
    if (is_stripped(symbol.name())) return;
    if (linker_.keeps_relocations()) linker_.slots_for(symbol).static_index = count_;
    add({.name_size = symbol.name_size, .global = &symbol});
  }

  void add(const SymtabItem& listed) {
    batch_.push_back(listed);
    ++count_;
    names_size_ += listed.name_size + 1;
    if (names_size_ + batch_.size() * sizeof(Elf64_Sym) > OutputPart::usual_size) end_batch();
  }

  void end_batch() {
    const auto batch = std::make_shared<const std::vector<SymtabItem>>(batch_);
    const Linker& linker = linker_;
    if (strings_->size + names_size_ > UINT32_MAX) fail("symbol names exceed 4 GiB");
    table_->append(batch->size() * sizeof(Elf64_Sym),
                   [&linker, batch, first_name = strings_->size](uint8_t* out) {
                     uint32_t name = first_name;
                     for (const SymtabItem& listed : *batch) {
                       Elf64_Sym symbol = entry_of(linker, listed).symbol;
                       symbol.st_name = listed.name_size != 0 ? name : 0;
                       store_unaligned(out, symbol);
                       out += sizeof(symbol);
                       name += listed.name_size + 1;
                     }
                   });
    strings_->append(names_size_, [batch](uint8_t* out) {
      for (const SymtabItem& listed : *batch) {
        std::memcpy(out, listed.name(), listed.name_size);
        out += listed.name_size + 1;
      }
    });
    if (indices_ != nullptr)
      indices_->append(batch->size() * 4, [&linker, batch](uint8_t* out) {
        for (size_t at = 0; at < batch->size(); ++at)
          store_unaligned(out + at * 4, entry_of(linker, (*batch)[at]).section);
      });
    batch_.clear();
    names_size_ = 0;
  }

  Linker& linker_;
  OutputSection* table_;
  OutputSection* strings_;
  OutputSection* indices_ = nullptr;
  std::vector<SymtabItem> batch_;
  uint64_t names_size_ = 0;  // of the batch
  uint32_t count_ = 1;
};

}  // namespace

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

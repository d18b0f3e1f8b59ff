// Reserves the GOT slots, PLT entries and copies that the objects need, in the objects' order.
#include "server/link/x86_64/needs.h"

namespace omos::linker::target {
namespace {

void reserve_got(Linker& linker, const Symbol* symbol, uint32_t& slot, GotKind kind) {
  if (slot != no_index) return;
  slot = linker.got_words;
  linker.got.push_back({symbol, kind, slot});
  linker.got_words += kind == GotKind::address || kind == GotKind::thread_offset ? 1 : 2;
}

void reserve(Linker& linker, Symbol& symbol, Need need) {
  if (need == Need::tls_module)
    return reserve_got(linker, nullptr, linker.tls_module_slot, GotKind::tls_module);
  symbol.imported |= symbol.preemptible;
  if (need == Need::import) return;
  Slots& slots = linker.slots_for(symbol);
  switch (need) {
    case Need::got:
      return reserve_got(linker, &symbol, slots.got, GotKind::address);
    case Need::thread_offset:
      linker.has_static_tls |= linker.shared();
      return reserve_got(linker, &symbol, slots.thread_offset, GotKind::thread_offset);
    case Need::tls_pair:
      return reserve_got(linker, &symbol, slots.tls_pair, GotKind::tls_pair);
    case Need::tls_descriptor:
      return reserve_got(linker, &symbol, slots.tls_descriptor, GotKind::tls_descriptor);
    case Need::copy:
      if (!symbol.copied) linker.copies.push_back(&symbol);
      symbol.copied = true;
      return;
    default:
      symbol.address_is_plt |= need == Need::plt_as_address;
      if (slots.plt != no_index) return;
      slots.plt = linker.plt.size();
      linker.plt.push_back(&symbol);
  }
}

void pass_on(Linker& linker, FileNeeds::Complaint& complaint) {
  if (Symbol* symbol = complaint.symbol) {
    // A symbol may have been reported by a mere warning, and the link must still fail.
    if (symbol->reported && (complaint.severity != Severity::error || !linker.errors.empty()))
      return;
    symbol->reported = true;
  }
  linker.complain(complaint.severity, std::move(complaint.text));
}

// As in GNU ld, an undefined weak symbol that only an executable's data mentions is zero.
void settle_weak_symbols(const Linker& linker) {
  const auto is_settled = [](const DeferredRelocation& deferred) {
    const InputSection& section = *deferred.section;
    Symbol& symbol =
        *section.file->symbols[ELF64_R_SYM(section.relocations[deferred.index].r_info)];
    if (symbol.defined() || symbol.strong_reference || symbol.slots != 0) return false;
    symbol.preemptible = symbol.imported = false;
    return true;
  };
  for (const auto& file : linker.objects) std::erase_if(file->symbolic_relocations, is_settled);
}

bool can_be_added(const Linker& linker, const Symbol& symbol, Need need) {
  const Slots& slots = linker.slots_of(symbol);
  switch (need) {
    case Need::import:
      return symbol.defined() || slots.dynamic_index != 0;
    case Need::got:
      return slots.got != no_index || (symbol.defined() && linker.made.got != nullptr);
    case Need::thread_offset:
      return slots.thread_offset != no_index || (symbol.defined() && linker.made.got != nullptr);
    case Need::plt:  // the entries of IFUNCs must stay the last ones
      return slots.plt != no_index ||
             (symbol.defined() && !linker.plt.empty() && linker.plt.back()->preemptible);
    case Need::plt_as_address:  // this and the next change the symbol's address for all its users
      return symbol.address_is_plt;
    case Need::copy:
      return symbol.copied;
    default:
      return false;
  }
}

}  // namespace

bool scan_replacements(Linker& linker, std::span<ObjectFile* const> files) {
  const SyntheticSections& made = linker.made;
  std::vector<std::pair<Symbol*, Need>> wanted;
  for (ObjectFile* file : files) {
    const FileNeeds needs = find_needs(linker, *file);
    if (!needs.complaints.empty() || (needs.got_base && made.got_plt == nullptr)) return false;
    for (const auto& [index, need] : needs.entries) {
      wanted.emplace_back(&linker.local_record(*file, index), need);
      if (!can_be_added(linker, *wanted.back().first, need)) return false;
    }
  }
  const size_t plt_entries = linker.plt.size();
  for (const auto& [symbol, need] : wanted) reserve(linker, *symbol, need);
  if (made.got != nullptr) made.got->size = linker.got_words * made.got->entry_size;
  for (OutputSection* table : {made.plt, made.plt_sec, made.got_plt, made.rela_plt})
    if (table != nullptr) table->size += (linker.plt.size() - plt_entries) * table->entry_size;
  return true;
}

bool needs_fixed_addresses(const ObjectFile& file) {
  for (const InputSection& section : file.sections) {
    if (!section.allocated()) continue;
    for (const Elf64_Rela relocation : section.relocations)
      if (const auto type = ELF64_R_TYPE(relocation.r_info);
          type == R_X86_64_32 || type == R_X86_64_32S ||
          (type == R_X86_64_64 && !section.writable()))
        return true;
  }
  return false;
}

// The sizes of the GOT, the PLT and the dynamic relocations must be known before addresses are.
// This reads every relocation of loaded code and data, reserves the entries that it will need, and
// reports those that cannot be resolved.
void scan_relocations(Linker& linker) {
  const LinkRequest& request = linker.request;
  std::vector<FileNeeds> all(linker.objects.size());
  linker.workers.for_each_index(all.size(), [&](size_t number) {
    all[number] = find_needs(linker, *linker.objects[number]);
  });
  for (size_t number = 0; number < all.size(); ++number) {
    FileNeeds& needs = all[number];
    for (const auto& [index, need] : needs.entries)
      reserve(linker, linker.local_record(*linker.objects[number], index), need);
    for (FileNeeds::Complaint& complaint : needs.complaints) pass_on(linker, complaint);
    linker.uses_got_base |= needs.got_base;
    if (!needs.text_relocation.empty() && !std::exchange(linker.has_text_relocations, true) &&
        request.warn_of_text_relocations)
      linker.complain(Severity::warning, needs.text_relocation);
  }
  if (!linker.shared() && !request.allow_undefined.value_or(false) &&
      !request.dynamic_undefined_weak)
    settle_weak_symbols(linker);
}

}  // namespace omos::linker::target

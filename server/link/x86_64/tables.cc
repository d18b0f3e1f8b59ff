// Writes the GOT, the PLT and the relocations that are left to ld.so.
#include <algorithm>
#include <map>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t word = 8;
constexpr uint64_t plt_entry_size = 16;
// .got.plt opens with the address of .dynamic, and two words for ld.so's lazy binder.
constexpr uint64_t reserved_words = 3;

struct GotWord {
  uint32_t type = R_X86_64_NONE;  // of its dynamic relocation
  const Symbol* symbol = nullptr;
  uint64_t value = 0;  // the content, and the relocation's addend
};

// Before layout only the types are known.
std::array<GotWord, 2> got_words(const Linker& linker, const GotEntry& entry, bool laid_out) {
  if (entry.kind == GotKind::tls_module) return {{{R_X86_64_DTPMOD64}}};
  const Symbol& symbol = *entry.symbol;
  const Symbol* dynamic = symbol.preemptible ? &symbol : nullptr;
  const uint64_t address = laid_out && dynamic == nullptr ? target_address(linker, symbol, 0) : 0;
  const uint64_t offset = dynamic == nullptr ? address - linker.tls_start : 0;
  switch (entry.kind) {
    case GotKind::address:
      if (dynamic != nullptr) return {{{R_X86_64_GLOB_DAT, dynamic}}};
      if (linker.position_independent() && !symbol.absolute())
        return {{{R_X86_64_RELATIVE, nullptr, address}}};
      return {{{R_X86_64_NONE, nullptr, address}}};
    case GotKind::thread_offset:
      if (dynamic != nullptr || linker.shared()) return {{{R_X86_64_TPOFF64, dynamic, offset}}};
      return {{{R_X86_64_NONE, nullptr, address - linker.thread_pointer}}};
    case GotKind::tls_pair:
      if (dynamic != nullptr) return {{{R_X86_64_DTPMOD64, dynamic}, {R_X86_64_DTPOFF64, dynamic}}};
      return {{{R_X86_64_DTPMOD64}, {R_X86_64_NONE, nullptr, offset}}};
    default:
      return {{{R_X86_64_TLSDESC, dynamic, offset}}};
  }
}

Elf64_Rela dynamic_relocation(const Linker& linker, uint64_t address, const GotWord& content) {
  const uint64_t index =
      content.symbol != nullptr ? linker.slots_of(*content.symbol).dynamic_index : 0;
  return {address, ELF64_R_INFO(index, content.type), static_cast<int64_t>(content.value)};
}

Elf64_Rela deferred_relocation(const Linker& linker, const DeferredRelocation& deferred) {
  const Elf64_Rela input = deferred.section->relocations[deferred.index];
  Symbol scratch;
  const Symbol& symbol = deferred.section->file->symbol(ELF64_R_SYM(input.r_info), scratch);
  const uint64_t addend = input.r_addend;
  return dynamic_relocation(linker, deferred.section->address() + input.r_offset,
                            symbol.preemptible ? GotWord{R_X86_64_64, &symbol, addend}
                                               : GotWord{R_X86_64_RELATIVE, nullptr,
                                                         target_address(linker, symbol, addend)});
}

void append_deferred(const Linker& linker, OutputSection& table,
                     std::span<const DeferredRelocation> list) {
  constexpr size_t batch = OutputPart::usual_size / sizeof(Elf64_Rela);
  for (size_t first = 0; first < list.size(); first += batch) {
    const auto some = list.subspan(first, std::min(batch, list.size() - first));
    table.append(some.size() * sizeof(Elf64_Rela), [&linker, some](uint8_t* out) {
      for (size_t at = 0; at < some.size(); ++at)
        store_unaligned(out + at * sizeof(Elf64_Rela), deferred_relocation(linker, some[at]));
    });
  }
}

std::vector<Elf64_Rela> got_relocations(const Linker& linker, bool relative, bool laid_out) {
  std::vector<Elf64_Rela> list;
  for (const GotEntry& entry : linker.got) {
    uint32_t slot = entry.index;
    for (const GotWord& content : got_words(linker, entry, laid_out)) {
      if (content.type != R_X86_64_NONE && (content.type == R_X86_64_RELATIVE) == relative)
        list.push_back(dynamic_relocation(linker, got_address(linker, slot), content));
      ++slot;
    }
  }
  if (!relative)
    for (const Symbol* symbol : linker.copies)
      list.push_back(dynamic_relocation(linker, symbol->address(), {R_X86_64_COPY, symbol}));
  return list;
}

void append_got_relocations(const Linker& linker, OutputSection& table, bool relative) {
  const size_t size = got_relocations(linker, relative, false).size() * sizeof(Elf64_Rela);
  table.append(size, [&linker, relative, size](uint8_t* out) {
    std::memcpy(out, got_relocations(linker, relative, true).data(), size);
  });
}

// Encoded by section, so that the size does not depend on addresses.
void pack_relative_relocations(Linker& linker) {
  std::map<const OutputSection*, std::vector<uint64_t>> offsets;
  std::erase_if(linker.relative_relocations, [&](const DeferredRelocation& deferred) {
    const InputSection& section = *deferred.section;
    const uint64_t offset = section.offset + section.relocations[deferred.index].r_offset;
    if (section.output->alignment < word || offset % word != 0 || !section.writable) return false;
    offsets[section.output].push_back(offset);
    return true;
  });
  if (offsets.empty()) return;
  linker.made.relr = &linker.new_output(".relr.dyn", SHT_RELR, SHF_ALLOC, word, word);
  for (const OutputSection* section : linker.outputs) {
    if (!offsets.contains(section)) continue;
    std::vector<uint64_t>& places = offsets[section];
    std::sort(places.begin(), places.end());
    places.erase(std::unique(places.begin(), places.end()), places.end());
    const std::vector<uint64_t> words = encode_packed_relocations(places);
    linker.made.relr->append(words.size() * word, [section, words](uint8_t* out) {
      for (size_t at = 0; at < words.size(); ++at)
        store_unaligned(out + at * word,
                        words[at] % 2 == 0 ? words[at] + section->address : words[at]);
    });
  }
}

void make_dynamic_relocations(Linker& linker) {
  if (linker.request.pack_relative_relocations) pack_relative_relocations(linker);
  OutputSection table{".rela.dyn", SHT_RELA, SHF_ALLOC, word, sizeof(Elf64_Rela)};
  append_deferred(linker, table, linker.relative_relocations);
  append_got_relocations(linker, table, true);
  linker.relative_count = table.size / sizeof(Elf64_Rela);
  append_got_relocations(linker, table, false);
  append_deferred(linker, table, linker.symbolic_relocations);
  if (table.size == 0) return;
  linker.made.rela_dyn = &linker.new_output(table.name, table.type, table.flags);
  *linker.made.rela_dyn = std::move(table);
}

void make_got(Linker& linker) {
  if (linker.got.empty()) return;
  linker.made.got = &linker.new_output(".got", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, word, word);
  linker.made.got->append(linker.got_words * word, [&linker](uint8_t* out) {
    for (const GotEntry& entry : linker.got) {
      const auto words = got_words(linker, entry, true);
      if (entry.kind != GotKind::tls_descriptor)
        store_unaligned(out + entry.index * word, words[0].value);
      if (entry.kind == GotKind::tls_pair)
        store_unaligned(out + (entry.index + 1) * word, words[1].value);
    }
  });
}

uint64_t jump_slot(const Linker& linker, size_t entry) {
  return linker.made.got_plt->address + (reserved_words + entry) * word;
}

void write_plt(const Linker& linker, uint8_t* out) {
  constexpr auto first =
      "\xff\x35\0\0\0\0"   // push GOT+8(%rip)
      "\xff\x25\0\0\0\0"   // jmp *GOT+16(%rip)
      "\x0f\x1f\x40\0"sv;  // nop
  constexpr auto other =
      "\xff\x25\0\0\0\0"  // jmp *slot(%rip)
      "\x68\0\0\0\0"      // push $entry
      "\xe9\0\0\0\0"sv;   // jmp first
  const uint64_t plt = linker.made.plt->address;
  const uint64_t got = linker.made.got_plt->address;
  const uint64_t reach =
      std::max(jump_slot(linker, linker.plt.size()), plt + linker.made.plt->size);
  if (reach - std::min(plt, got) > INT32_MAX)
    fail("the data lies over 2 GiB from the code\n  choose a nearer data address");
  std::memcpy(out, first.data(), first.size());
  store_unaligned<uint32_t>(out + 2, got + 8 - (plt + 6));
  store_unaligned<uint32_t>(out + 8, got + 16 - (plt + 12));
  for (size_t entry = 0; entry < linker.plt.size(); ++entry) {
    const uint64_t offset = (entry + 1) * plt_entry_size;
    std::memcpy(out + offset, other.data(), other.size());
    store_unaligned<uint32_t>(out + offset + 2, jump_slot(linker, entry) - (plt + offset + 6));
    store_unaligned<uint32_t>(out + offset + 7, entry);
    store_unaligned<uint32_t>(out + offset + 12, -(offset + plt_entry_size));
  }
}

void make_plt(Linker& linker) {
  if (linker.plt.empty() && !linker.uses_got_base) return;
  // IFUNC resolvers may call through the PLT, so their entries are relocated last.
  std::stable_partition(linker.plt.begin(), linker.plt.end(),
                        [](const Symbol* symbol) { return symbol->preemptible; });
  const size_t count = linker.plt.size();
  for (size_t entry = 0; entry < count; ++entry) linker.slots_for(*linker.plt[entry]).plt = entry;
  SyntheticSections& made = linker.made;
  made.got_plt = &linker.new_output(".got.plt", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, word, word);
  made.got_plt->append((reserved_words + count) * word, [&linker](uint8_t* out) {
    if (linker.made.dynamic != nullptr) store_unaligned(out, linker.made.dynamic->address);
    for (size_t entry = 0; entry < linker.plt.size(); ++entry)  // at first, the entry's `push`
      store_unaligned(out + (reserved_words + entry) * word,
                      plt_address(linker, *linker.plt[entry]) + 6);
  });
  if (count == 0) return;
  made.plt = &linker.new_output(".plt", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, plt_entry_size,
                                plt_entry_size);
  made.plt->append((count + 1) * plt_entry_size,
                   [&linker](uint8_t* out) { write_plt(linker, out); });
  // Without a dynamic section, libc applies these itself, from __rela_iplt_start.
  made.rela_plt = &linker.new_output(linker.has_dynamic_section() ? ".rela.plt" : ".rela.iplt",
                                     SHT_RELA, SHF_ALLOC | SHF_INFO_LINK, word, sizeof(Elf64_Rela));
  made.rela_plt->info_section = made.got_plt;
  made.rela_plt->append(count * sizeof(Elf64_Rela), [&linker](uint8_t* out) {
    for (size_t entry = 0; entry < linker.plt.size(); ++entry) {
      const Symbol* symbol = linker.plt[entry];
      const GotWord content = symbol->preemptible
                                  ? GotWord{R_X86_64_JUMP_SLOT, symbol}
                                  : GotWord{R_X86_64_IRELATIVE, nullptr, symbol->address()};
      store_unaligned(out + entry * sizeof(Elf64_Rela),
                      dynamic_relocation(linker, jump_slot(linker, entry), content));
    }
  });
}

}  // namespace

uint64_t plt_address(const Linker& linker, const Symbol& symbol) {
  return linker.made.plt->address + (linker.slots_of(symbol).plt + 1) * plt_entry_size;
}

// Addresses that are known only at run time are reached through the GOT, and calls to them go
// through the PLT. This makes both from what the scan reserved, with the relocations by which ld.so
// fills them.
void make_tables(Linker& linker) {
  make_got(linker);
  make_dynamic_relocations(linker);
  make_plt(linker);
}

}  // namespace omos::linker::target

// Writes the GOT and the relocations that are left to ld.so.
#include <algorithm>
#include <map>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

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

Elf64_Rela relative_relocation(const Linker& linker, const DeferredRelocation& deferred) {
  const InputSection& section = *deferred.section;
  const Elf64_Rela input = section.relocations[deferred.index];
  const size_t symbol = ELF64_R_SYM(input.r_info);
  if (section.file->reaches[symbol] != Reach::direct) return deferred_relocation(linker, deferred);
  return {section.address() + input.r_offset, R_X86_64_RELATIVE,
          static_cast<int64_t>(section.file->addresses[symbol] + input.r_addend)};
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

// Encoded by section, so that the size does not depend on addresses. Where a script may still move
// the members of an output section, each member is encoded by itself.
void pack_relative_relocations(Linker& linker) {
  struct Run {
    const InputSection* member;
    std::vector<uint64_t> offsets;
  };
  std::map<const OutputSection*, std::vector<Run>> runs;
  const auto is_packed = [&](const DeferredRelocation& deferred) {
    const InputSection& section = *deferred.section;
    const InputSection* member = section.output->rule != nullptr ? &section : nullptr;
    const uint64_t offset =
        (member != nullptr ? 0 : section.offset) + section.relocations[deferred.index].r_offset;
    if ((member != nullptr ? section.alignment() : section.output->alignment) < word ||
        offset % word != 0 || !section.writable())
      return false;
    std::vector<Run>& known = runs[section.output];
    if (known.empty() || known.back().member != member) known.push_back({member});
    known.back().offsets.push_back(offset);
    return true;
  };
  for (const auto& file : linker.objects) {
    std::span<DeferredRelocation>& list = file->relative_relocations;
    list = list.first(std::remove_if(list.begin(), list.end(), is_packed) - list.begin());
  }
  if (runs.empty()) return;
  linker.made.relr = &linker.new_output(".relr.dyn", SHT_RELR, SHF_ALLOC, word, word);
  for (const OutputSection* section : linker.outputs) {
    for (Run& run : runs[section]) {
      std::vector<uint64_t>& places = run.offsets;
      std::sort(places.begin(), places.end());
      places.erase(std::unique(places.begin(), places.end()), places.end());
      const std::vector<uint64_t> words = encode_packed_relocations(places);
      linker.made.relr->append(
          words.size() * word, [section, member = run.member, words](uint8_t* out) {
            const uint64_t base = member != nullptr ? member->address() : section->address;
            for (size_t at = 0; at < words.size(); ++at)
              store_unaligned(out + at * word, words[at] % 2 == 0 ? words[at] + base : words[at]);
          });
    }
  }
}

void make_dynamic_relocations(Linker& linker) {
  if (linker.request.pack_relative_relocations) pack_relative_relocations(linker);
  OutputSection table{".rela.dyn", SHT_RELA, SHF_ALLOC, word, sizeof(Elf64_Rela)};
  const auto run_of = [&](const auto& append) {
    const uint32_t first = table.size / sizeof(Elf64_Rela);
    append();
    return EntryRun{first, static_cast<uint32_t>(table.size / sizeof(Elf64_Rela) - first)};
  };
  for (const auto& file : linker.objects)
    file->dynamic_relocations.relative = run_of([&] {
      table.append_records<Elf64_Rela, DeferredRelocation>(
          file->relative_relocations,
          [&linker](const DeferredRelocation& one) { return relative_relocation(linker, one); });
    });
  linker.got_relocations.relative = run_of([&] { append_got_relocations(linker, table, true); });
  linker.relative_count = table.size / sizeof(Elf64_Rela);
  linker.got_relocations.symbolic = run_of([&] { append_got_relocations(linker, table, false); });
  for (const auto& file : linker.objects)
    file->dynamic_relocations.symbolic = run_of([&] {
      table.append_records<Elf64_Rela, DeferredRelocation>(
          file->symbolic_relocations,
          [&linker](const DeferredRelocation& one) { return deferred_relocation(linker, one); });
    });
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

}  // namespace

DynamicRelocations dynamic_relocations_of(const Linker& linker, const ObjectFile& file) {
  DynamicRelocations all;
  for (const DeferredRelocation& one : file.relative_relocations)
    all.relative.push_back(relative_relocation(linker, one));
  for (const DeferredRelocation& one : file.symbolic_relocations)
    all.symbolic.push_back(deferred_relocation(linker, one));
  return all;
}

DynamicRelocations dynamic_relocations_of_got(const Linker& linker) {
  return {got_relocations(linker, true, true), got_relocations(linker, false, true)};
}

Elf64_Rela idle_relocation(uint64_t address) { return {address, R_X86_64_RELATIVE}; }

// Addresses that are known only at run time are reached through the GOT, and calls to them go
// through the PLT. This makes both from what the scan reserved, with the relocations by which ld.so
// fills them.
void make_tables(Linker& linker) {
  make_got(linker);
  make_dynamic_relocations(linker);
  make_plt(linker);
}

}  // namespace omos::linker::target

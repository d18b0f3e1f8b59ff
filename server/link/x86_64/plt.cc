// Writes the PLT. An entry jumps through its slot in .got.plt, which at first leads to code that
// pushes the entry's number and asks ld.so.
//
// Under branch tracking, every target of an indirect jump must be an endbr64. Both halves then need
// one, and no longer fit one entry, so the jumps move to .plt.sec.
#include <algorithm>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t plt_entry_size = 16;
// .got.plt opens with the address of .dynamic, and two words for ld.so's lazy binder.
constexpr uint64_t reserved_words = 3;
constexpr auto endbr64 = "\xf3\x0f\x1e\xfa"sv;

class PltAssembler {
 public:
  PltAssembler(uint8_t* out, uint64_t address) : out_(out), address_(address) {}

  void emit(std::string_view code) {
    out_ = std::ranges::copy(code, out_).out;
    address_ += code.size();
  }
  void emit(std::string_view opcode, uint32_t immediate) {
    emit(opcode);
    emit(record_text(immediate));
  }
  void emit_relative(std::string_view opcode, uint64_t target) {
    const int64_t distance = target - (address_ + opcode.size() + 4);
    if (distance != static_cast<int32_t>(distance))
      fail("the data lies over 2 GiB from the code\n  choose a nearer data address");
    emit(opcode, distance);
  }

 private:
  uint8_t* out_;
  uint64_t address_;
};

uint64_t jump_slot(const Linker& linker, size_t entry) {
  return linker.made.got_plt->address + (reserved_words + entry) * word;
}

// What the entry's slot holds until it is bound.
uint64_t lazy_address(const Linker& linker, size_t entry) {
  return linker.made.plt->address + (entry + 1) * plt_entry_size + (linker.tracks_branches ? 0 : 6);
}

void write_plt(const Linker& linker, uint8_t* out) {
  const uint64_t first = linker.made.plt->address;
  const uint64_t got = linker.made.got_plt->address;
  PltAssembler code(out, first);
  code.emit_relative("\xff\x35", got + 8);   // push GOT+8(%rip)
  code.emit_relative("\xff\x25", got + 16);  // jmp *GOT+16(%rip)
  code.emit("\x0f\x1f\x40\0"sv);             // nop
  for (size_t entry = 0; entry < linker.plt.size(); ++entry) {
    if (linker.tracks_branches) {
      code.emit(endbr64);
    } else {
      code.emit_relative("\xff\x25", jump_slot(linker, entry));  // jmp *slot(%rip)
    }
    code.emit("\x68"sv, entry);                         // push $entry
    code.emit_relative("\xe9", first);                  // jmp first
    if (linker.tracks_branches) code.emit("\x66\x90");  // nop
  }
}

void write_tracked_entries(const Linker& linker, uint8_t* out) {
  PltAssembler code(out, linker.made.plt_sec->address);
  for (size_t entry = 0; entry < linker.plt.size(); ++entry) {
    code.emit(endbr64);
    code.emit_relative("\xff\x25", jump_slot(linker, entry));  // jmp *slot(%rip)
    code.emit("\x66\x0f\x1f\x44\0\0"sv);                       // nop
  }
}

}  // namespace

uint64_t plt_address(const Linker& linker, const Symbol& symbol) {
  const uint64_t first = linker.tracks_branches ? linker.made.plt_sec->address
                                                : linker.made.plt->address + plt_entry_size;
  return first + linker.slots_of(symbol).plt * plt_entry_size;
}

void make_plt(Linker& linker) {
  if (linker.plt.empty() && !linker.uses_got_base && !linker.names_got_base) return;
  // IFUNC resolvers may call through the PLT, so their entries are relocated last.
  std::stable_partition(linker.plt.begin(), linker.plt.end(),
                        [](const Symbol* symbol) { return symbol->preemptible; });
  const size_t count = linker.plt.size();
  for (size_t entry = 0; entry < count; ++entry) linker.slots_for(*linker.plt[entry]).plt = entry;
  SyntheticSections& made = linker.made;
  made.got_plt = &linker.new_output(".got.plt", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, word, word);
  // It only gives a symbol its place.
  if (count == 0 && !linker.uses_got_base && !linker.has_dynamic_section()) return;
  made.got_plt->append((reserved_words + count) * word, [&linker](uint8_t* out) {
    if (linker.made.dynamic != nullptr) store_unaligned(out, linker.made.dynamic->address);
    for (size_t entry = 0; entry < linker.plt.size(); ++entry)
      store_unaligned(out + (reserved_words + entry) * word, lazy_address(linker, entry));
  });
  if (count == 0) return;
  made.plt = &linker.new_output(".plt", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, plt_entry_size,
                                plt_entry_size);
  made.plt->append((count + 1) * plt_entry_size,
                   [&linker](uint8_t* out) { write_plt(linker, out); });
  if (linker.tracks_branches) {
    made.plt_sec = &linker.new_output(".plt.sec", SHT_PROGBITS, made.plt->flags, plt_entry_size,
                                      plt_entry_size);
    made.plt_sec->append(count * plt_entry_size,
                         [&linker](uint8_t* out) { write_tracked_entries(linker, out); });
  }
  // Without a dynamic section, libc applies these itself, from __rela_iplt_start.
  made.rela_plt = &linker.new_output(linker.has_dynamic_section() ? ".rela.plt" : ".rela.iplt",
                                     SHT_RELA, SHF_ALLOC | SHF_INFO_LINK, word, sizeof(Elf64_Rela));
  made.rela_plt->info_section = made.got_plt;
  made.rela_plt->append(count * sizeof(Elf64_Rela), [&linker](uint8_t* out) {
    for (size_t entry = 0; entry < linker.plt.size(); ++entry) {
      const Symbol* symbol = linker.plt[entry];
      Elf64_Rela relocation{jump_slot(linker, entry), R_X86_64_IRELATIVE};
      if (symbol->preemptible) {
        relocation.r_info =
            ELF64_R_INFO(uint64_t{linker.slots_of(*symbol).dynamic_index}, R_X86_64_JUMP_SLOT);
      } else {
        relocation.r_addend = symbol->address();
      }
      store_unaligned(out + entry * sizeof(Elf64_Rela), relocation);
    }
  });
}

}  // namespace omos::linker::target

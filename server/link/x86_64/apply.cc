// Applies relocations, and rewrites the GOT and TLS accesses whose targets are known.
#include <bit>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

using namespace std::string_view_literals;

constexpr uint8_t nop = 0x90;
constexpr auto load_thread_pointer = "\x64\x48\x8b\x04\x25\0\0\0\0"sv;  // mov %fs:0, %rax

// Turns `OP x(%rip), %reg` into `OP $x, %reg`. The register moves from ModRM.reg to ModRM.rm, and
// its high bit from REX.R to REX.B.
void make_immediate(uint8_t* field, uint8_t opcode) {
  field[-3] = 0x48 | (field[-3] >> 2 & 1);
  field[-2] = opcode;
  field[-1] = 0xc0 | (field[-1] >> 3 & 7);
}

// What stands for the address of discarded code. Zero would end a range or location list early.
uint64_t tombstone(const InputSection& section) {
  const std::string_view name = section.allocated() ? "" : section.output->name;
  return name == ".debug_ranges" || name == ".debug_loc" ? 1 : 0;
}

// Applies any relocation, and says what is wrong with one that cannot be applied.
class Relocator {
 public:
  Relocator(const Linker& linker, const RelocationRange& range)
      : linker_(linker), range_(range), section_(range.section) {}

  // Returns the index of the last relocation that it has dealt with.
  [[gnu::noinline]] size_t apply_at(size_t index, uint8_t* out, uint64_t address) {
    index_ = index;
    relocation_ = section_.relocations[index];
    if (type() == R_X86_64_NONE) return index;
    // Only loaded sections have been through the scan.
    if (!section_.allocated()) checked_field_size(section_, relocation_);
    Symbol scratch;
    symbol_ = &section_.file->symbol(ELF64_R_SYM(relocation_.r_info), scratch);
    field_ = out + (relocation_.r_offset - range_.start);
    place_ = address + (relocation_.r_offset - range_.start);
    if (symbol_->dead()) {
      const uint64_t value = tombstone(section_);
      std::memcpy(field_, &value, checked_field_size(section_, relocation_));
    } else if (section_.allocated()) {
      apply();
    } else {
      apply_unloaded();
    }
    return index_;
  }

 private:
  uint32_t type() const { return ELF64_R_TYPE(relocation_.r_info); }
  uint64_t addend() const { return relocation_.r_addend; }
  uint64_t target() const { return target_address(linker_, *symbol_, addend()); }  // S + A
  uint64_t got_base() const { return linker_.made.got_plt->address; }
  const Slots& slots() const { return linker_.slots_of(*symbol_); }
  uint64_t got_slot(uint32_t slot) const { return got_address(linker_, slot) + addend(); }  // G + A
  uint64_t thread_offset() const {
    return symbol_->defined() ? symbol_->address() - linker_.thread_pointer : 0;
  }
  uint64_t callee() const {
    return slots().plt != no_index ? plt_address(linker_, *symbol_) + addend() : target();
  }

  template <typename Field>
  void write(int64_t value, int64_t lowest, int64_t highest) const {
    if (value < lowest || value > highest) fail_out_of_range(value, lowest, highest);
    store_unaligned<Field>(field_, value);
  }
  void write32(uint64_t value) const { write<int32_t>(value, INT32_MIN, INT32_MAX); }
  void write64(uint64_t value) const { store_unaligned(field_, value); }

  [[noreturn]] void fail_out_of_range(int64_t value, int64_t lowest, int64_t highest) const {
    fail(
        "{}: relocation {} against {} is out of range: {} is not in [{}, {}]\n"
        "  recompile with -fPIC or -mcmodel=medium, or choose a lower address",
        describe_place(section_, relocation_.r_offset), relocation_name(type()),
        symbol_->display_name(), value, lowest, highest);
  }

  void apply_unloaded() const {
    switch (type()) {
      case R_X86_64_DTPOFF32:
        return write32(target() - linker_.tls_start);
      case R_X86_64_DTPOFF64:
        return write64(target() - linker_.tls_start);
      case R_X86_64_GOTOFF64:
        return write64(linker_.made.got_plt != nullptr ? target() - got_base() : 0);
      default:
        if (!apply_plain())
          fail_damaged(section_.file->name, fmt::format("{} is not loaded, but has relocation {}",
                                                        section_.name(), relocation_name(type())));
    }
  }

  bool apply_plain() const {
    switch (type()) {
      case R_X86_64_64:
        write64(target());
        break;
      case R_X86_64_32:
        write<uint32_t>(target(), 0, UINT32_MAX);
        break;
      case R_X86_64_32S:
        write32(target());
        break;
      case R_X86_64_16:
        write<uint16_t>(target(), INT16_MIN, UINT16_MAX);
        break;
      case R_X86_64_8:
        write<uint8_t>(target(), INT8_MIN, UINT8_MAX);
        break;
      case R_X86_64_PC64:
        write64(target() - place_);
        break;
      case R_X86_64_PC32:
        write32(target() - place_);
        break;
      case R_X86_64_PC16:
        write<int16_t>(target() - place_, INT16_MIN, INT16_MAX);
        break;
      case R_X86_64_PC8:
        write<int8_t>(target() - place_, INT8_MIN, INT8_MAX);
        break;
      case R_X86_64_SIZE32:
        write<uint32_t>(symbol_->size() + addend(), 0, UINT32_MAX);
        break;
      case R_X86_64_SIZE64:
        write64(symbol_->size() + addend());
        break;
      default:
        return false;
    }
    return true;
  }

  void apply() {
    switch (type()) {
      case R_X86_64_PLT32:
        // A call to an undefined weak function is never made, and need not reach zero.
        return write32(symbol_->defined() || symbol_->preemptible ? callee() - place_ : 0);
      case R_X86_64_PC32:  // a call, from an assembler that does not mark them
        return write32((symbol_->from_library() ? callee() : target()) - place_);
      case R_X86_64_PLTOFF64:
        return write64(callee() - got_base());
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX:
        if (relaxes_got_load(linker_, section_, relocation_, *symbol_)) return relax_got_load();
        [[fallthrough]];
      case R_X86_64_GOTPCREL:
        return write32(got_slot(slots().got) - place_);
      case R_X86_64_GOTPCREL64:
        return write64(got_slot(slots().got) - place_);
      case R_X86_64_GOT32:
        return write32(got_slot(slots().got) - got_base());
      case R_X86_64_GOT64:
      case R_X86_64_GOTPLT64:
        return write64(got_slot(slots().got) - got_base());
      case R_X86_64_GOTPC32:
        return write32(got_base() + addend() - place_);
      case R_X86_64_GOTPC64:
        return write64(got_base() + addend() - place_);
      case R_X86_64_GOTOFF64:
        return write64(target() - got_base());
      default:
        if (!apply_plain()) apply_tls();
    }
  }

  void relax_got_load() const {
    if (field_[-2] == 0x8b) {  // mov x@GOTPCREL(%rip), %reg  ->  lea x(%rip), %reg
      field_[-2] = 0x8d;
    } else if (field_[-1] == 0x15) {  // call *x@GOTPCREL(%rip)  ->  addr32 call x
      store_unaligned<uint16_t>(field_ - 2, 0xe867);
    } else {  // jmp *x@GOTPCREL(%rip)  ->  nop; jmp x
      store_unaligned<uint16_t>(field_ - 2, 0xe990);
    }
    write32(target() - place_);
  }

  // In an executable every module's variables lie at fixed offsets from the thread pointer, so the
  // dynamic models become initial-exec for a library's variable and local-exec for its own.
  void apply_tls() {
    const bool executable = !linker_.shared();
    const uint64_t module_base = executable ? linker_.thread_pointer : linker_.tls_start;
    switch (type()) {
      case R_X86_64_TLSGD:
        return executable ? relax_general_dynamic() : write32(got_slot(slots().tls_pair) - place_);
      case R_X86_64_TLSLD:
        if (!executable) return write32(got_slot(linker_.tls_module_slot) - place_);
        replace_tls_call();
        return;
      case R_X86_64_DTPOFF32:
      case R_X86_64_TPOFF32:
        return write32(target() - module_base);
      case R_X86_64_DTPOFF64:
      case R_X86_64_TPOFF64:
        return write64(target() - module_base);
      case R_X86_64_GOTTPOFF:
        if (!relaxes_initial_exec(linker_, section_, relocation_, *symbol_))
          return write32(got_slot(slots().thread_offset) - place_);
        make_immediate(field_, field_[-2] == 0x8b ? 0xc7 : 0x81);  // mov or add
        return write32(thread_offset());
      case R_X86_64_GOTPC32_TLSDESC:
        if (!executable) return write32(got_slot(slots().tls_descriptor) - place_);
        if (symbol_->preemptible) {  // lea x@tlsdesc(%rip), %reg  ->  mov x@gottpoff(%rip), %reg
          field_[-2] = 0x8b;
          return write32(got_slot(slots().thread_offset) - place_);
        }
        make_immediate(field_, 0xc7);
        return write32(thread_offset());
      default:  // TLSDESC_CALL: call *(%rax)  ->  xchg %ax, %ax
        if (executable) store_unaligned<uint16_t>(field_, 0x9066);
    }
  }

  // Leaves the thread pointer in %rax instead, and returns where further code may go.
  uint8_t* replace_tls_call() {
    const TlsCall call = find_tls_call(range_, index_++);
    uint8_t* code = field_ - call.before;
    std::memset(code, nop, call.size);
    std::memcpy(code, load_thread_pointer.data(), load_thread_pointer.size());
    return code + load_thread_pointer.size();
  }

  void relax_general_dynamic() {
    uint8_t* code = replace_tls_call();
    const uint64_t end = place_ + (code - field_) + 7;
    field_ = code + 3;
    code[0] = 0x48;
    if (symbol_->preemptible) {  // add x@gottpoff(%rip), %rax
      store_unaligned<uint16_t>(code + 1, 0x0503);
      write32(got_address(linker_, slots().thread_offset) - end);
    } else {  // lea x@tpoff(%rax), %rax
      store_unaligned<uint16_t>(code + 1, 0x808d);
      write32(thread_offset());
    }
  }

  const Linker& linker_;
  const RelocationRange& range_;
  const InputSection& section_;
  size_t index_ = 0;
  Elf64_Rela relocation_{};
  const Symbol* symbol_ = nullptr;
  uint8_t* field_ = nullptr;
  uint64_t place_ = 0;
};

}  // namespace

// Nearly all relocations are of a few types, and need only the object's table of addresses.
void relocate(const Linker& linker, const RelocationRange& range, uint8_t* out, uint64_t address) {
  const RecordArray<Elf64_Rela> relocations = range.section.relocations;
  const std::span<const Reach> reaches = range.section.file->reaches;
  const uint64_t* addresses = range.section.file->addresses.data();
  const uint64_t size = range.section.size;
  const uint64_t start = range.start;
  const uint64_t dead = tombstone(range.section);
  const auto applies_quickly = [&](const Elf64_Rela entry) {
    const size_t symbol = ELF64_R_SYM(entry.r_info);
    const uint32_t type = ELF64_R_TYPE(entry.r_info);
    if (symbol >= reaches.size() || entry.r_offset > size ||
        size - entry.r_offset < (type == R_X86_64_64 ? 8 : 4))
      return false;
    uint64_t value = addresses[symbol] + entry.r_addend;
    if (const Reach reach = reaches[symbol]; reach == Reach::merged) {
      value = std::bit_cast<const MergedPieces*>(addresses[symbol])->address_at(entry.r_addend);
    } else if (reach == Reach::dead && type == R_X86_64_64) {
      value = dead;
    } else if (reach != Reach::direct && (reach != Reach::plt || type != R_X86_64_PLT32)) {
      return false;
    }
    const uint64_t offset = entry.r_offset - start;
    if (type == R_X86_64_64) {
      store_unaligned(out + offset, value);
      return true;
    }
    const bool relative = type == R_X86_64_PLT32 || type == R_X86_64_PC32;
    if (!relative && type != R_X86_64_32 && type != R_X86_64_32S) return false;
    if (relative) value -= address + offset;
    if ((value + (type == R_X86_64_32 ? 0 : 0x80000000)) >> 32 != 0) return false;
    store_unaligned<uint32_t>(out + offset, value);
    return true;
  };
  for (size_t index = range.first, end = range.end; index < end; ++index)
    if (!applies_quickly(relocations[index]))
      index = Relocator(linker, range).apply_at(index, out, address);
}

void write_pointer(const Elf64_Rela& relocation, uint64_t target, uint8_t* out, uint64_t address) {
  const uint32_t type = ELF64_R_TYPE(relocation.r_info);
  const uint64_t value = type == R_X86_64_64 || type == R_X86_64_32 ? target : target - address;
  if (type == R_X86_64_64 || type == R_X86_64_PC64) return store_unaligned(out, value);
  store_unaligned<uint32_t>(out, value);
}

}  // namespace omos::linker::target

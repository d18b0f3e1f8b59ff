// Knows the relocation types, and recognises the instruction sequences that may be relaxed.
#include <array>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

struct RelocationType {
  std::string_view name;
  int size;  // of the field; -1 if objects do not hold the type
};

constexpr auto types = std::to_array<RelocationType>({
    {"NONE", 0},
    {"64", 8},
    {"PC32", 4},
    {"GOT32", 4},
    {"PLT32", 4},
    {"COPY", -1},
    {"GLOB_DAT", -1},
    {"JUMP_SLOT", -1},
    {"RELATIVE", -1},
    {"GOTPCREL", 4},
    {"32", 4},
    {"32S", 4},
    {"16", 2},
    {"PC16", 2},
    {"8", 1},
    {"PC8", 1},
    {"DTPMOD64", -1},
    {"DTPOFF64", 8},
    {"TPOFF64", 8},
    {"TLSGD", 4},
    {"TLSLD", 4},
    {"DTPOFF32", 4},
    {"GOTTPOFF", 4},
    {"TPOFF32", 4},
    {"PC64", 8},
    {"GOTOFF64", 8},
    {"GOTPC32", 4},
    {"GOT64", 8},
    {"GOTPCREL64", 8},
    {"GOTPC64", 8},
    {"GOTPLT64", 8},
    {"PLTOFF64", 8},
    {"SIZE32", 4},
    {"SIZE64", 8},
    {"GOTPC32_TLSDESC", 4},
    {"TLSDESC_CALL", 2},
    {"TLSDESC", -1},
    {"IRELATIVE", -1},
    {"RELATIVE64", -1},
    {"PC32_BND", -1},
    {"PLT32_BND", -1},
    {"GOTPCRELX", 4},
    {"REX_GOTPCRELX", 4},
});

bool code_is(const InputSection& section, uint64_t offset, std::string_view code) {
  return offset < section.size &&
         text_of({section.data, section.size}).substr(offset).starts_with(code);
}

bool is_rip_relative(uint8_t modrm) { return (modrm & 0xc7) == 0x05; }

}  // namespace

std::string relocation_name(uint32_t type) {
  if (type < types.size()) return fmt::format("R_X86_64_{}", types[type].name);
  return fmt::format("type {}", type);
}

size_t checked_field_size(const InputSection& section, const Elf64_Rela& relocation) {
  const uint32_t type = ELF64_R_TYPE(relocation.r_info);
  if (type >= types.size() || types[type].size < 0)
    fail("{}: relocation {} is not supported\n  rebuild the object for the plain x86-64 ABI",
         describe_place(section, relocation.r_offset), relocation_name(type));
  const size_t size = types[type].size;
  if (relocation.r_offset > section.size || size > section.size - relocation.r_offset)
    fail_damaged(section.file->name, fmt::format("a relocation lies outside {}", section.name()));
  return size;
}

bool is_pointer_before(const Elf64_Rela& relocation, uint64_t limit) {
  const uint32_t type = ELF64_R_TYPE(relocation.r_info);
  return (type == R_X86_64_PC32 || type == R_X86_64_32 || type == R_X86_64_PC64 ||
          type == R_X86_64_64 || type == R_X86_64_GOTPCREL || type == R_X86_64_PLT32) &&
         relocation.r_offset + types[type].size <= limit;
}

// An instruction's displacement counts from the end of its field, so its addend is 4 too low.
std::optional<int64_t> addend_bias(uint32_t type, bool in_code) {
  if (type == R_X86_64_64 || type == R_X86_64_32 || type == R_X86_64_32S) return 0;
  if (in_code && (type == R_X86_64_PC32 || type == R_X86_64_PLT32)) return 4;
  return std::nullopt;
}

bool is_branch(const InputSection& section, const Elf64_Rela& relocation) {
  const uint32_t type = ELF64_R_TYPE(relocation.r_info);
  const uint64_t at = relocation.r_offset;
  if ((type != R_X86_64_PC32 && type != R_X86_64_PLT32) || !section.has(SHF_EXECINSTR) || at == 0 ||
      at > section.size)
    return false;
  // No ModRM byte of a RIP-relative operand looks like call, jmp or the second byte of jcc.
  const uint8_t opcode = section.data[at - 1];
  return opcode == 0xe8 || opcode == 0xe9 ||
         (at >= 2 && section.data[at - 2] == 0x0f && (opcode & 0xf0) == 0x80);
}

bool relaxes_got_load(const Linker& linker, const InputSection& section,
                      const Elf64_Rela& relocation, const Symbol& symbol) {
  // A static PIE runs such code before it has relocated its GOT.
  if (!linker.request.relax && !(linker.is_static() && linker.position_independent())) return false;
  if (symbol.preemptible || symbol.section == nullptr || symbol.section->large ||
      symbol.type == STT_GNU_IFUNC || relocation.r_addend != -4 || relocation.r_offset < 2)
    return false;
  const uint8_t opcode = section.data[relocation.r_offset - 2];
  const uint8_t modrm = section.data[relocation.r_offset - 1];
  if (opcode == 0x8b) return is_rip_relative(modrm);  // mov
  return ELF64_R_TYPE(relocation.r_info) == R_X86_64_GOTPCRELX && opcode == 0xff &&
         (modrm == 0x15 || modrm == 0x25);  // call or jmp
}

bool relaxes_initial_exec(const Linker& linker, const InputSection& section,
                          const Elf64_Rela& relocation, const Symbol& symbol) {
  if (linker.shared() || symbol.preemptible || relocation.r_offset < 3) return false;
  const uint8_t* code = section.data + relocation.r_offset - 3;
  return (code[0] == 0x48 || code[0] == 0x4c) && (code[1] == 0x8b || code[1] == 0x03) &&
         is_rip_relative(code[2]);  // mov or add, to a 64-bit register
}

TlsCall find_tls_call(const RelocationRange& range, size_t index) {
  const InputSection& section = range.section;
  const Elf64_Rela relocation = section.relocations[index];
  const uint64_t at = relocation.r_offset;
  TlsCall call{};
  if (index + 1 < range.end && code_is(section, at - 3, "\x48\x8d\x3d")) {  // lea x(%rip), %rdi
    if (code_is(section, at + 4, "\x48\xb8") && code_is(section, at + 17, "\xff\xd0")) {
      call = {3, 22};  // movabs $__tls_get_addr@PLTOFF, %rax; add %reg, %rax; call *%rax
    } else if (ELF64_R_TYPE(relocation.r_info) == R_X86_64_TLSGD) {
      // Prefixes pad the lea and the call, direct or through the GOT, to eight bytes each.
      if (code_is(section, at - 4, "\x66") && code_is(section, at + 4, "\x66")) call = {4, 16};
    } else if (code_is(section, at + 4, "\xe8")) {
      call = {3, 12};
    } else if (code_is(section, at + 4, "\xff\x15") || code_is(section, at + 4, "\x67\xe8")) {
      call = {3, 13};
    }
  }
  if (call.size == 0 || at - call.before + call.size > section.size)
    fail(
        "{}: {} is not in the instruction sequence that the ABI prescribes\n"
        "  let the compiler write this access to a thread-local variable",
        describe_place(section, at), relocation_name(ELF64_R_TYPE(relocation.r_info)));
  return call;
}

}  // namespace omos::linker::target

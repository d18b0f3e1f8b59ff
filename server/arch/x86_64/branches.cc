// Reads and rewrites branches.
#include "server/arch/x86_64/branches.h"

#include <algorithm>
#include <array>

namespace omos::x86_64 {
namespace {

using namespace std::string_view_literals;

// Each encoding up to its displacement, and the direct branch that replaces it.
struct Form {
  std::string_view opcode;
  std::string_view direct;
};
constexpr std::array forms{
    Form{"\xe8"sv, "\xe8"sv},                          // call
    Form{"\xe9"sv, "\xe9"sv},                          // jmp
    Form{"\xf2\xe8"sv, "\xf2\xe8"sv},                  // bnd call
    Form{"\xf2\xe9"sv, "\xf2\xe9"sv},                  // bnd jmp
    Form{"\x67\xe8"sv, "\x67\xe8"sv},                  // addr32 call, as linkers relax a GOT call
    Form{"\x66\x66\x48\xe8"sv, "\x66\x66\x48\xe8"sv},  // padded call of __tls_get_addr
    Form{"\xff\x15"sv, "\x67\xe8"sv},                  // call *slot(%rip)
    Form{"\x66\x48\xff\x15"sv, "\x66\x66\x48\xe8"sv},  // padded call *slot(%rip)
    Form{"\xff\x25"sv, "\xe9"sv},                      // jmp *slot(%rip)
    Form{"\xf2\xff\x25"sv, "\xe9"sv},                  // bnd jmp *slot(%rip)
};
constexpr uint8_t nop = 0x90;
constexpr uint8_t int3 = 0xcc;

std::optional<Form> form_of(Bytes code) {
  const std::string_view text = text_of(code);
  if (code.size() >= 6 && code[0] == 0x0f && (code[1] & 0xf0) == 0x80)  // jcc
    return Form{text.substr(0, 2), text.substr(0, 2)};
  for (const Form& form : forms)
    if (text.starts_with(form.opcode) && code.size() >= form.opcode.size() + 4) return form;
  return std::nullopt;
}

bool reaches(uint64_t from, uint64_t to) {
  const auto distance = static_cast<int64_t>(to - from);
  return distance == static_cast<int32_t>(distance);
}

// Fills `code` with the opcode, the displacement, and as much padding as is left.
void write_branch(std::span<uint8_t> code, std::string_view opcode, int32_t displacement,
                  uint8_t padding) {
  std::memmove(code.data(), opcode.data(), opcode.size());
  std::memcpy(code.data() + opcode.size(), &displacement, 4);
  std::ranges::fill(code.subspan(opcode.size() + 4), padding);
}

}  // namespace

std::optional<Branch> read_branch(Bytes code, uint64_t address) {
  const auto form = form_of(code);
  if (!form) return std::nullopt;
  const auto size = static_cast<uint8_t>(form->opcode.size() + 4);
  return Branch{address, address + size + load<int32_t>(code, size - 4), size,
                form->opcode != form->direct};
}

bool redirect(std::span<uint8_t> instruction, uint64_t address, uint64_t destination) {
  const auto form = form_of(instruction);
  if (!form || instruction.size() != form->opcode.size() + 4)
    throw Error(Status::failed, fmt::format("no branch to redirect at {:#x}", address));
  const uint64_t end = address + form->direct.size() + 4;
  if (!reaches(end, destination)) return false;
  write_branch(instruction, form->direct, static_cast<int32_t>(destination - end), nop);
  return true;
}

// Every linker's entry is `[endbr64] [mov $index,%r11d] [bnd] jmp *slot(%rip)`. The mov is mold's,
// and matters only to the lazy resolver.
std::optional<uint64_t> plt_entry_slot(Bytes code, uint64_t address) {
  size_t at = text_of(code).starts_with("\xf3\x0f\x1e\xfa") ? 4 : 0;
  if (text_of(code.subspan(at)).starts_with("\x41\xbb")) at += 6;
  if (at > code.size()) return std::nullopt;
  const auto branch = read_branch(code.subspan(at), address + at);
  if (!branch || !branch->through_slot || code[at + branch->size - 5] != 0x25) return std::nullopt;
  return branch->target;
}

void write_trampoline(std::span<uint8_t> code, uint64_t address, uint64_t slot) {
  const uint64_t end = address + 6;
  if (code.size() != trampoline_size || !reaches(end, slot))
    throw Error(Status::failed, fmt::format("no trampoline at {:#x} reaches {:#x}", address, slot));
  write_branch(code, "\xff\x25", static_cast<int32_t>(slot - end), int3);
}

}  // namespace omos::x86_64

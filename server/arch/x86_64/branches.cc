// The x86-64 branches that end in a 32-bit displacement from their own end, and so reach 2 GiB.
#include "server/arch/branches.h"

#include <algorithm>
#include <array>

#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

using namespace std::string_view_literals;

// Each encoding up to its displacement, and the direct branch that replaces it.
struct BranchEncoding {
  std::string_view opcode;
  std::string_view direct;
};
constexpr std::array encodings{
    BranchEncoding{"\xe8"sv, "\xe8"sv},          // call
    BranchEncoding{"\xe9"sv, "\xe9"sv},          // jmp
    BranchEncoding{"\xf2\xe8"sv, "\xf2\xe8"sv},  // bnd call
    BranchEncoding{"\xf2\xe9"sv, "\xf2\xe9"sv},  // bnd jmp
    BranchEncoding{"\x67\xe8"sv, "\x67\xe8"sv},  // addr32 call, as linkers relax a GOT call
    BranchEncoding{"\x66\x66\x48\xe8"sv, "\x66\x66\x48\xe8"sv},  // padded call of __tls_get_addr
    BranchEncoding{"\xff\x15"sv, "\x67\xe8"sv},                  // call *slot(%rip)
    BranchEncoding{"\x66\x48\xff\x15"sv, "\x66\x66\x48\xe8"sv},  // padded call *slot(%rip)
    BranchEncoding{"\xff\x25"sv, "\xe9"sv},                      // jmp *slot(%rip)
    BranchEncoding{"\xf2\xff\x25"sv, "\xe9"sv},                  // bnd jmp *slot(%rip)
};
constexpr uint8_t nop = 0x90;
constexpr uint8_t int3 = 0xcc;

std::optional<BranchEncoding> encoding_of(Bytes code) {
  const std::string_view text = text_of(code);
  if (code.size() >= 6 && code[0] == 0x0f && (code[1] & 0xf0) == 0x80)  // jcc
    return BranchEncoding{text.substr(0, 2), text.substr(0, 2)};
  for (const BranchEncoding& encoding : encodings)
    if (text.starts_with(encoding.opcode) && code.size() >= encoding.opcode.size() + 4)
      return encoding;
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

// From the lowest of some sorted addresses to the highest. Range's two comparisons would each be
// unpredictable in the scan; this one is not.
struct Extent {
  explicit Extent(const std::vector<uint64_t>& sorted)
      : low(sorted.empty() ? 0 : sorted.front()),
        size(sorted.empty() ? 0 : sorted.back() - low + 1) {}
  bool covers(uint64_t address) const { return address - low < size; }

  uint64_t low;
  uint64_t size;
};

// Whether the bytes before a displacement at `at` are the opcode of a branch to a wanted target.
bool is_candidate(Bytes code, size_t at, uint64_t target, const BranchTargets& targets) {
  const uint8_t last = code[at - 1];
  const uint8_t first = at >= 2 ? code[at - 2] : 0;
  if (last == 0xe8 || last == 0xe9 || (first == 0x0f && (last & 0xf0) == 0x80))
    return std::ranges::binary_search(targets.code, target);
  return first == 0xff && (last == 0x15 || last == 0x25) &&
         std::ranges::binary_search(targets.slots, target);
}

}  // namespace

const uint64_t plt_entry_alignment = 8;
const uint64_t trampoline_size = 8;

std::optional<Branch> read_branch(Bytes code, uint64_t address) {
  const auto encoding = encoding_of(code);
  if (!encoding) return std::nullopt;
  const auto size = static_cast<uint8_t>(encoding->opcode.size() + 4);
  return Branch{address, address + size + load<int32_t>(code, size - 4), size,
                encoding->opcode != encoding->direct, encoding->direct.ends_with('\xe8')};
}

bool redirect(std::span<uint8_t> instruction, uint64_t address, uint64_t destination) {
  const auto encoding = encoding_of(instruction);
  if (!encoding || instruction.size() != encoding->opcode.size() + 4)
    throw Error(Status::failed, fmt::format("no branch to redirect at {:#x}", address));
  const uint64_t end = address + encoding->direct.size() + 4;
  if (!reaches(end, destination)) return false;
  write_branch(instruction, encoding->direct, static_cast<int32_t>(destination - end), nop);
  return true;
}

std::vector<uint64_t> possible_branch_ends(Bytes code, uint64_t address,
                                           const BranchTargets& targets) {
  const Extent entries(targets.code);
  const Extent slots(targets.slots);
  std::vector<uint64_t> ends;
  // The target is tested before the opcode: nearly every position fails that, and predictably.
  for (size_t at = 1; at + 4 <= code.size(); ++at) {
    int32_t displacement = 0;
    std::memcpy(&displacement, &code[at], 4);
    const uint64_t end = address + at + 4;
    const uint64_t target = end + displacement;
    if (!entries.covers(target) && !slots.covers(target)) [[likely]]
      continue;
    if (is_candidate(code, at, target, targets)) ends.push_back(end);
  }
  return ends;
}

// Every linker's entry is `[endbr64] [mov $index,%r11d] [bnd] jmp *slot(%rip)`. The mov is mold's,
// and matters only to the lazy resolver.
std::optional<uint64_t> plt_entry_slot(Bytes code, uint64_t address) {
  size_t at = past_endbr64(code);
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

}  // namespace omos::arch

// Looks for `mov $argument, %edi`, and follows the calls and jumps in the bytes behind it.
#include "server/arch/constant_calls.h"

namespace omos::arch {
namespace {

// The offsets that instructions with these opcodes and a 32-bit displacement lead to, among the
// `size` bytes at `start`.
std::vector<uint64_t> targets_of(Bytes code, uint64_t start, size_t size,
                                 std::initializer_list<std::string_view> opcodes) {
  std::vector<uint64_t> targets;
  if (start >= code.size()) return targets;
  const uint64_t limit = std::min(start + size, code.size());
  for (const std::string_view opcode : opcodes)
    for (size_t at = start, end = at + opcode.size() + 4; end <= limit; ++at, ++end)
      if (text_of(code).substr(at).starts_with(opcode))
        targets.push_back(end + load<int32_t>(code, end - 4));
  return targets;
}

}  // namespace

std::vector<uint64_t> slots_called_with(Bytes code, uint64_t address, uint32_t argument) {
  constexpr size_t reach = 32;  // leaves room to load other arguments
  constexpr size_t plt_entry_size = 16;
  const std::string move = "\xbf" + std::string(record_text(argument));
  std::vector<uint64_t> slots;
  const auto add_slots = [&](uint64_t start, size_t size) {
    for (const uint64_t slot : targets_of(code, start, size, {"\xff\x15", "\xff\x25"}))
      slots.push_back(address + slot);
  };
  for (size_t at = 0; (at = text_of(code).find(move, at)) != std::string_view::npos; ++at) {
    add_slots(at + move.size(), reach);
    for (const uint64_t entry : targets_of(code, at + move.size(), reach, {"\xe8", "\xe9"}))
      add_slots(entry, plt_entry_size);
  }
  return slots;
}

}  // namespace omos::arch

// The code that counts the calls of one routine, in front of it.
#include "server/link/target.h"

namespace omos::linker::target {

constexpr uint64_t counting_stub_size = 48;

// At a function's entry the flags and the stack below %rsp are free.
void write_counting_stub(char* out, uint64_t stub, uint64_t routine, uint64_t counter,
                         uint64_t clock) {
  using namespace std::string_view_literals;
  std::memset(out, 0xcc, counting_stub_size);
  uint64_t at = 0;
  const auto emit = [&](std::string_view opcode, uint64_t target, std::string_view immediate = {}) {
    const uint64_t size = opcode.size() + 4 + immediate.size();
    const auto distance = static_cast<int32_t>(target - (stub + at + size));
    opcode.copy(out + at, opcode.size());
    std::memcpy(out + at + opcode.size(), &distance, 4);
    immediate.copy(out + at + opcode.size() + 4, immediate.size());
    at += size;
  };
  emit("\xf0\x48\x83\x2d", counter, "\x01");            // lock subq $1, counter(%rip)
  emit("\x0f\x83", routine);                            // jnc routine: only the first call borrows
  emit("\x50\xb8\x01\0\0\0\xf0\x0f\xc1\x05"sv, clock);  // push %rax; mov $1,%eax; lock xadd
  emit("\x89\x05", counter + 8);                        // mov %eax, counter+8(%rip)
  emit("\x58\xe9", routine);                            // pop %rax; jmp routine
}

// Any bytes that look like `lea disp32(%rip)` count.
std::vector<uint64_t> self_addressed_offsets(Bytes code) {
  std::vector<uint64_t> offsets;
  for (size_t at = 0; at + 6 <= code.size(); ++at)
    if (code[at] == 0x8d && (code[at + 1] & 0xc7) == 0x05)
      if (const auto distance = load<int32_t>(code, at + 2); distance != 0)
        offsets.push_back(at + 6 + distance);
  return offsets;
}

}  // namespace omos::linker::target

// Has this machine's own processor execute one instruction that only computes, so that the
// interpreter need not imitate vector and floating-point arithmetic.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace omos::arch {

using VectorBytes = std::array<uint8_t, 16>;
constexpr uint32_t initial_mxcsr = 0x1f80;  // rounding to nearest, and no exception traps

// host_processor.cc knows the offsets.
struct HostRegisters {
  std::array<VectorBytes, 16> vectors{};
  std::array<uint64_t, 16> general{};  // %rsp is not used
  uint64_t flags = 0;
  uint32_t mxcsr = initial_mxcsr;
};

struct HostInstruction {
  std::string code;
  size_t operand_field = 0;  // where the distance from %rip to its memory operand goes, if anywhere
};

class HostProcessor {
 public:
  HostProcessor();
  HostProcessor(const HostProcessor&) = delete;
  HostProcessor& operator=(const HostProcessor&) = delete;
  ~HostProcessor();

  const void* prepare(const HostInstruction& instruction);
  static void execute(const void* prepared, HostRegisters& registers);
  // The memory operand of every instruction.
  std::span<uint8_t> operand() const { return {memory_, sizeof(VectorBytes)}; }

 private:
  uint8_t* memory_;  // a page for the operand, and then the code
  size_t used_;
  std::map<std::string, const void*> prepared_;
};

}  // namespace omos::arch

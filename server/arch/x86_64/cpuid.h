// What cpuid and xgetbv say, as far as processor_features() holds it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace omos::arch {

// In the order %eax, %ebx, %ecx, %edx.
struct CpuidWords {
  std::array<uint32_t, 4> bits{};
  std::array<uint32_t, 4> outside_key{};  // these are zero in `bits`
};

// Most leaves do not read the subleaf.
CpuidWords keyed_cpuid(uint32_t leaf, std::optional<uint32_t> subleaf);

uint64_t enabled_register_sets();  // XCR0; 0 if the system has none

}  // namespace omos::arch

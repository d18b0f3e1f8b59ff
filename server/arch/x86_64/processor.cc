// cpuid and the time stamp counter.
#include "server/arch/processor.h"

#include <cpuid.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>

#include "server/arch/x86_64/cpuid.h"

namespace omos::arch {
namespace {

using Leaf = std::array<uint32_t, 2>;  // and its subleaf

constexpr std::array<Leaf, 12> keyed_leaves{{{0, 0},
                                             {1, 0},
                                             {7, 0},
                                             {7, 1},
                                             {0xd, 0},
                                             {0xd, 1},
                                             {0x14, 0},
                                             {0x19, 0},
                                             {0x80000000, 0},
                                             {0x80000001, 0},
                                             {0x80000007, 0},
                                             {0x80000008, 0}}};

}  // namespace

CpuidWords keyed_cpuid(uint32_t leaf, std::optional<uint32_t> subleaf) {
  if (leaf != 7 && leaf != 0xd && leaf != 0x14) subleaf = 0;
  CpuidWords words;
  auto& [eax, ebx, ecx, edx] = words.bits;
  if (!subleaf || std::ranges::count(keyed_leaves, Leaf{leaf, *subleaf}) == 0 ||
      __get_cpuid_count(leaf, *subleaf, &eax, &ebx, &ecx, &edx) == 0)
    words.outside_key.fill(UINT32_MAX);
  if (leaf == 1) words.outside_key[1] |= 0xff00'0000;  // the APIC id
  for (size_t index = 0; index < words.bits.size(); ++index)
    words.bits[index] &= ~words.outside_key[index];
  return words;
}

uint64_t enabled_register_sets() {
  static const bool has_xgetbv = (keyed_cpuid(1, 0).bits[2] & bit_OSXSAVE) != 0;
  uint32_t low = 0;
  uint32_t high = 0;
  if (has_xgetbv) asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return uint64_t{high} << 32 | low;
}

std::string processor_features() {
  std::string features(record_text(enabled_register_sets()));
  for (const auto [leaf, subleaf] : keyed_leaves)
    features += record_text(keyed_cpuid(leaf, subleaf).bits);
  return features;
}

void forbid_timer_reads() { ::prctl(PR_SET_TSC, PR_TSC_SIGSEGV); }

size_t timer_read_size(Bytes code) {
  for (const std::string_view instruction : {"\x0f\x31", "\x0f\x01\xf9"})  // rdtsc, rdtscp
    if (text_of(code).starts_with(instruction)) return instruction.size();
  return 0;
}

}  // namespace omos::arch

// cpuid and the time stamp counter.
#include "server/arch/processor.h"

#include <cpuid.h>
#include <sys/prctl.h>

#include <array>

namespace omos::arch {

std::string processor_features() {
  constexpr std::array<std::array<unsigned, 2>, 11> leaves{{{0, 0},
                                                            {1, 0},
                                                            {7, 0},
                                                            {7, 1},
                                                            {0xd, 0},
                                                            {0xd, 1},
                                                            {0x14, 0},
                                                            {0x19, 0},
                                                            {0x80000001, 0},
                                                            {0x80000007, 0},
                                                            {0x80000008, 0}}};
  std::string features;
  for (const auto [leaf, subleaf] : leaves) {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(leaf, subleaf, &words[0], &words[1], &words[2], &words[3]);
    if (leaf == 1) words[1] = 0;           // the APIC id
    if (leaf == 0x80000008) words[2] = 0;  // the number of cores
    features += record_text(words);
  }
  return features;
}

void forbid_timer_reads() { ::prctl(PR_SET_TSC, PR_TSC_SIGSEGV); }

size_t timer_read_size(Bytes code) {
  for (const std::string_view instruction : {"\x0f\x31", "\x0f\x01\xf9"})  // rdtsc, rdtscp
    if (text_of(code).starts_with(instruction)) return instruction.size();
  return 0;
}

}  // namespace omos::arch

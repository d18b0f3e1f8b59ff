// What ld.so learns about the machine without a system call.
#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/rseq.h>
#include <sys/utsname.h>

#include <array>

#include "base/digest.h"
#include "server/capture/initial_stack.h"
#include "server/pipeline/build.h"

namespace omos {
namespace {

// Vendor, model and features, without the bits that name one CPU of the machine.
std::string cpu_features() {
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

}  // namespace

std::string platform_key() {
  utsname system{};
  ::uname(&system);
  return digest_of(fmt::format("{} {} {} {} {} {} {}", system.release, ::getauxval(AT_HWCAP2),
                               ::getauxval(AT_MINSIGSTKSZ), ::getauxval(AT_CLKTCK), __rseq_size,
                               text_of(own_vdso()), cpu_features()));
}

}  // namespace omos

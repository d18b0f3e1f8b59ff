// The names, paths and layout rules of x86-64 Linux.
#include <array>

#include "server/link/target.h"

namespace omos::linker::target {
namespace {

constexpr std::array known_library_folders{"/usr/local/lib/x86_64-linux-gnu",
                                           "/lib/x86_64-linux-gnu",
                                           "/usr/lib/x86_64-linux-gnu",
                                           "/usr/local/lib64",
                                           "/lib64",
                                           "/usr/lib64",
                                           "/usr/local/lib",
                                           "/lib",
                                           "/usr/lib"};
constexpr std::array known_gcc_folders{
    "/usr/lib/gcc/x86_64-linux-gnu", "/usr/lib/gcc/x86_64-redhat-linux",
    "/usr/lib/gcc/x86_64-pc-linux-gnu", "/usr/lib64/gcc/x86_64-suse-linux"};

}  // namespace

constexpr const char* name_of_32_bit_abi = "x32";
constexpr const char* emulation = "elf_x86_64";
constexpr const char* output_format = "elf64-x86-64";
constexpr const char* architecture = "i386:x86-64";
constexpr const char* isa_levels = "x86-64-baseline x86-64-v2 x86-64-v3 x86-64-v4";
constexpr std::span<const char* const> library_folders = known_library_folders;
constexpr std::span<const char* const> gcc_folders = known_gcc_folders;

constexpr uint64_t executable_base = 0x400000;
constexpr uint8_t code_padding = 0x90;               // nop
constexpr uint64_t large_section_flag = 0x10000000;  // SHF_X86_64_LARGE
constexpr uint16_t large_common_index = 0xff02;      // SHN_X86_64_LCOMMON

// A thread's variables lie below the address in %fs.
uint64_t thread_pointer(const Elf64_Phdr& tls) {
  return align_up(tls.p_vaddr + tls.p_memsz, tls.p_align);
}

}  // namespace omos::linker::target

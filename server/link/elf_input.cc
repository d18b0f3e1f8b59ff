// Tells files for other machines, and damaged ones, from those that can be linked.
#include "server/link/elf_input.h"
#include "server/link/target.h"

namespace omos::linker {

std::string foreign_architecture(Bytes bytes) {
  if (!has_elf_magic(bytes) || bytes.size() < offsetof(Elf64_Ehdr, e_version)) return {};
  if (bytes[EI_DATA] != ELFDATA2LSB) return "a big-endian machine";
  switch (const auto machine = load<uint16_t>(bytes, offsetof(Elf64_Ehdr, e_machine))) {
    case native_machine:
      return bytes[EI_CLASS] == ELFCLASS64 ? "" : target::name_of_32_bit_abi;
    case EM_386:
      return "i386";
    case EM_ARM:
      return "ARM";
    case EM_AARCH64:
      return "AArch64";
    case EM_RISCV:
      return "RISC-V";
    default:
      return fmt::format("ELF machine {}", machine);
  }
}

void fail_damaged(std::string_view file, std::string_view cause) {
  throw FileError(fmt::format("{} is damaged: {}\n  rebuild or reinstall it", file, cause));
}

ElfFile open_elf(Bytes bytes, std::string_view file) {
  if (const std::string other = foreign_architecture(bytes); !other.empty())
    throw FileError(fmt::format("{0} is for {1}, not {2}\n  rebuild it for {2}", file, other,
                                arch::machine.name));
  return reading(file, [&] { return ElfFile::with_sections(bytes); });
}

}  // namespace omos::linker

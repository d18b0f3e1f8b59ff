// Keeps valid what gdb finds by the original executable's addresses.
#include "server/pipeline/original_executable.h"

namespace omos {

Range original_program_headers(const Capture& capture) {
  const ImageModule& executable = capture.image.executable();
  const auto original = executable.original_elf();
  if (const Elf64_Phdr* headers = original->segment(PT_PHDR)) {
    const Address start = executable.base + headers->p_vaddr;
    return {start, start + original->segments().size() * sizeof(Elf64_Phdr)};
  }
  const Address start = capture.start.program_headers;
  return {start, start + capture.start.program_header_count * sizeof(Elf64_Phdr)};
}

void fill_original_debug_entry(Image& image) {
  const ImageModule& executable = image.executable();
  const auto original = executable.original_elf();
  const auto used = executable.elf->dynamic_entry_address(DT_DEBUG);
  const auto old = original->dynamic_entry_address(DT_DEBUG);
  if (!used || !old ||
      executable.elf->segment(PT_DYNAMIC)->p_vaddr == original->segment(PT_DYNAMIC)->p_vaddr)
    return;
  const Address values = executable.base + offsetof(Elf64_Dyn, d_un);
  image.set_word(values + *old, image.word(values + *used));
}

}  // namespace omos

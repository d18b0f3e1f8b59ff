// Leaves room behind the output's sections, and hands it out.
#include <algorithm>

#include "server/link/passes.h"
#include "server/link/patch/patch.h"
#include "server/link/section_names.h"

namespace omos::linker {
namespace {

// Code and data are mostly patched where they lie. The others gain a whole object's worth each
// time.
uint64_t room_for(const OutputSection& output) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, output.name) != 0;
  };
  const auto times = [&](uint64_t factor, uint64_t least, uint64_t most) {
    return align_up(std::clamp(output.size * factor, least, most), page_size);
  };
  if (is_debug_name(output.name) || output.name == ".strtab") return times(32, 1 << 20, 256 << 20);
  if (output.name == ".eh_frame") return times(32, 128 << 10, 32 << 20);
  if (is_among({".text", ".rodata", ".data.rel.ro", ".data", ".bss", ".gcc_except_table",
                ".rela.dyn", ".eh_frame_hdr"}))
    return times(2, 64 << 10, 32 << 20);
  if (is_among({".got", ".got.plt", ".plt", ".plt.sec", ".rela.plt", ".dynsym", ".dynstr", ".hash",
                ".gnu.version", ".symtab"}))
    return times(1, 16 << 10, 1 << 20);
  return 0;
}

}  // namespace

// A patch must not move what it does not change. So the layout takes each section that may grow to
// be larger than it is. The room is a hole in the file, and takes neither disk nor memory.
void leave_room(Linker& linker) {
  if (!linker.request.leaves_room) return;
  for (OutputSection* output : linker.outputs) {
    output->capacity = output->size + room_for(*output);
    std::swap(output->size, output->capacity);
  }
}

// Segments cover the room, but section headers and .dynamic do not, or tools would read it as
// entries.
void hide_room(Linker& linker) {
  if (!linker.request.leaves_room) return;
  for (OutputSection* output : linker.outputs)
    if (output != linker.made.section_names) std::swap(output->size, output->capacity);
}

void check_room(const OutputSection& output) {
  if (output.size > output.capacity) cannot_patch("{} has no more room", output.name);
}

uint64_t take_room(OutputSection& output, uint64_t size, uint64_t alignment) {
  const uint64_t offset = align_up(output.address + output.size, alignment) - output.address;
  output.size = offset + size;
  check_room(output);
  return offset;
}

}  // namespace omos::linker

// Cuts output sections into parts that can be filled independently, and prepares their relocation.
#include <bit>

#include "server/link/contents.h"
#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

void fill_members(const Linker& linker, std::span<InputSection* const> members, uint64_t start,
                  uint8_t* out) {
  // Padding in code is run, since the pieces of .init and .fini fall through into each other.
  const bool code = (members[0]->output->flags & SHF_EXECINSTR) != 0;
  uint64_t end = start;
  for (size_t at = 0; at < members.size(); ++at) {
    if (at + 8 < members.size()) __builtin_prefetch(&members[at + 8]->size);
    if (at + 3 < members.size()) {
      __builtin_prefetch(members[at + 3]->data);
      __builtin_prefetch(members[at + 3]->relocations.data());
    }
    const InputSection& section = *members[at];
    if (code) std::memset(out + (end - start), target::code_padding, section.offset - end);
    end = section.offset + section.size;
    fill_section(linker, section, out + (section.offset - start));
  }
}

// A guest has its own parts, long runs of zeros stay holes in the file, and a large section that
// needs no change is written straight from its input.
bool stands_alone(const InputSection& section) {
  if (section.is_guest) return true;
  if (section.data == nullptr) return section.size > page_size;
  return section.size >= OutputPart::usual_size / 2 && section.relocations.empty() &&
         !section.has(SHF_COMPRESSED);
}

void add_own_parts(OutputSection& output, const InputSection& section) {
  if (section.is_guest) {
    for (OutputPart part : output.guests.at(&section)->parts) {
      part.offset += section.offset;
      output.parts.push_back(std::move(part));
    }
  }
  for (uint64_t at = 0; section.data != nullptr && at < section.size;
       at += OutputPart::usual_size) {
    const Bytes bytes(section.data + at, std::min(OutputPart::usual_size, section.size - at));
    output.parts.push_back({section.offset + at, bytes.size(),
                            [bytes](uint8_t* out) { std::memcpy(out, bytes.data(), bytes.size()); },
                            bytes.data()});
  }
}

}  // namespace

void fill_section(const Linker& linker, const InputSection& section, uint8_t* out) {
  if (section.data == nullptr) return;
  copy_contents(section, out);
  if (!linker.relocatable() && !section.relocations.empty())
    target::relocate(linker, {section, 0, section.relocations.size()}, out, section.address());
}

void note_addresses(Linker& linker, ObjectFile& file) {
  const size_t count = file.symbols.size();
  if (file.reaches.empty()) {
    file.reaches = linker.arena.zeros<Reach>(count);
    file.addresses = linker.arena.zeros<uint64_t>(count);
  }
  Symbol scratch;
  for (size_t index = 0; index < count; ++index) {
    file.prefetch_symbols_after(index);
    const Symbol& symbol = file.symbol(index, scratch);
    Reach& reach = file.reaches[index];
    if (symbol.dead()) {
      reach = Reach::dead;
    } else if (symbol.slots != 0 && linker.slots_of(symbol).plt != no_index) {
      reach = Reach::plt;
      file.addresses[index] = target::plt_address(linker, symbol);
    } else if (symbol.section == nullptr) {
      reach = Reach::other;
    } else if (symbol.type == STT_SECTION && symbol.section->pieces != nullptr) {
      reach = symbol.value == 0 ? Reach::merged : Reach::other;
      file.addresses[index] = std::bit_cast<uint64_t>(symbol.section->pieces);
    } else {
      reach = Reach::direct;
      file.addresses[index] = symbol.address();
    }
  }
}

void cut_into_parts(const Linker& linker, OutputSection& output) {
  if (output.type == SHT_NOBITS) return;
  const std::span<InputSection* const> members = output.members;
  uint64_t end = 0;
  for (size_t first = 0, next = 0; first < members.size(); first = next) {
    const uint64_t start = members[first]->offset - end < page_size ? end : members[first]->offset;
    const bool alone = stands_alone(*members[first]);
    next = first + 1;
    while (next < members.size() && !alone && !stands_alone(*members[next]) &&
           members[next]->offset + members[next]->size - start < OutputPart::usual_size)
      ++next;
    end = members[next - 1]->offset + members[next - 1]->size;
    if (alone) {
      if (const uint64_t gap = members[first]->offset - start;
          gap != 0 && (output.flags & SHF_EXECINSTR) != 0)
        output.parts.push_back(
            {start, gap, [gap](uint8_t* out) { std::memset(out, target::code_padding, gap); }});
      add_own_parts(output, *members[first]);
    } else if (end != start) {
      output.parts.push_back({start, end - start,
                              [&linker, start, some = members.subspan(first, next - first)](
                                  uint8_t* out) { fill_members(linker, some, start, out); }});
    }
  }
}

// Every address is final now. This cuts the sections into parts, and gives each object a table of
// its symbols' addresses, so that a relocation need not follow pointers to find its target.
void prepare_parts(Linker& linker) {
  TaskGroup cutting(linker.workers);
  cutting.add([&] {
    for (OutputSection* output : linker.outputs) cut_into_parts(linker, *output);
  });
  if (!linker.relocatable())
    linker.for_each_object([&](ObjectFile& file) { note_addresses(linker, file); });
  cutting.wait();
}

}  // namespace omos::linker

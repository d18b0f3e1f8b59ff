// Splits .eh_frame into records, keeps those of live code, and indexes them in .eh_frame_hdr.
#include <algorithm>
#include <bit>

#include "server/elf/eh_frame.h"
#include "server/link/contents.h"
#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr uint32_t cie_pointer_offset = FrameRecord::cie_pointer_offset;
constexpr uint32_t code_pointer_offset = FrameRecord::code_pointer_offset;
constexpr uint64_t no_relocation = 0;  // as r_info, on every machine

void attach_fde(ObjectFile& file, InputFrame& fde) {
  if (fde.first_relocation == fde.end_relocation) return;
  const Elf64_Rela first = fde.section->relocations[fde.first_relocation];
  if (first.r_offset != fde.offset + code_pointer_offset) return;
  // By the file's own symbol: the name may have come to mean another file's code.
  const size_t index = ELF64_R_SYM(first.r_info);
  const Elf64_Sym symbol = file.elf_symbols.at(index, "symbol");
  InputSection* code = file.section_at[file.section_index(index, symbol)];
  if (code == nullptr || code->file != &file || !code->allocated()) return;
  fde.code = code;
  fde.code_offset = symbol.st_value + first.r_addend;
  fde.next = std::exchange(code->first_frame, file.frames.size());
}

// Equal for CIEs that can stand in for each other.
std::string identity_of(const InputFrame& cie) {
  std::string identity(text_of({cie.section->data + cie.offset, cie.size}));
  for (uint32_t at = cie.first_relocation; at < cie.end_relocation; ++at) {
    const Elf64_Rela entry = cie.section->relocations[at];
    Symbol scratch;
    const Symbol& target = cie.section->file->symbol(ELF64_R_SYM(entry.r_info), scratch);
    const void* home = &target;
    if (target.binding == STB_LOCAL) home = target.section;
    identity += record_text(std::array<uint64_t, 5>{
        entry.r_offset - cie.offset, ELF64_R_TYPE(entry.r_info), std::bit_cast<uint64_t>(home),
        target.value, static_cast<uint64_t>(entry.r_addend)});
  }
  return identity;
}

uint64_t code_address(const InputFrame& fde) { return fde.code->address_at(fde.code_offset); }

// A CIE's offset counts from the start of .eh_frame.
uint64_t offset_of(const InputFrame& frame) {
  return frame.output_offset + (frame.cie != no_index ? frame.section->file->frames_offset : 0);
}

void write_record(const Linker& linker, const InputFrame& frame, uint8_t* out) {
  const InputSection& section = *frame.section;
  const uint64_t address = linker.made.eh_frame->address + offset_of(frame);
  std::memcpy(out, section.data + frame.offset, frame.size);
  uint32_t first = frame.first_relocation;
  if (frame.cie != no_index) {
    store_unaligned<uint32_t>(
        out + cie_pointer_offset,
        offset_of(frame) + cie_pointer_offset - offset_of(section.file->frames[frame.cie]));
    target::write_pointer(section.relocations[first++], code_address(frame),
                          out + code_pointer_offset, address + code_pointer_offset);
  }
  if (first != frame.end_relocation)
    target::relocate(linker, {section, first, frame.end_relocation, frame.offset}, out, address);
}

bool is_placed_fde(const InputFrame& frame) {
  return frame.cie != no_index && frame.output_offset != no_index;
}

// The records of one object that stay.
struct LiveFrames {
  std::vector<std::pair<InputFrame*, std::string>> cies;  // with their identities
  uint64_t size = 0;                                      // of the FDEs
  size_t count = 0;
};

LiveFrames place_within(ObjectFile& file) {
  LiveFrames live;
  for (InputFrame& fde : file.frames) {
    if (!fde.is_live_fde()) continue;
    if (InputFrame& cie = file.frames[fde.cie]; std::exchange(cie.output_offset, 0) == no_index)
      live.cies.emplace_back(&cie, identity_of(cie));
    fde.output_offset = live.size;
    live.size += fde.size;
    ++live.count;
  }
  return live;
}

void make_index(Linker& linker, size_t count) {
  OutputSection& header = linker.new_output(".eh_frame_hdr", SHT_PROGBITS, SHF_ALLOC, 4);
  linker.made.eh_frame_hdr = &header;
  header.append(frame_index_size(count), [&linker, &header, count](uint8_t* out) {
    std::vector<FrameIndexRow> rows;
    rows.reserve(count);
    for (const auto& file : linker.objects) list_frames(linker, *file, rows);
    write_frame_index(out, header.address, linker.made.eh_frame->address, rows);
  });
}

using CieOffsets = std::unordered_map<std::string_view, uint32_t>;  // by identity

void append_live(Linker& linker, ObjectFile& file, const LiveFrames& live, CieOffsets& cies) {
  OutputSection& output = *linker.made.eh_frame;
  for (const auto& [cie, identity] : live.cies) {
    const auto [known, fresh] = cies.try_emplace(identity, output.size);
    cie->output_offset = known->second;
    if (fresh)
      output.append(cie->size,
                    [&linker, frame = cie](uint8_t* out) { write_record(linker, *frame, out); });
  }
  file.frames_offset = output.size;
  output.append(live.size, [&linker, &file](uint8_t* out) {
    for (const InputFrame& fde : file.frames)
      if (is_placed_fde(fde)) write_record(linker, fde, out + fde.output_offset);
  });
  if (output.size >> 31 != 0) fail(".eh_frame would exceed 2 GiB");
}

}  // namespace

void append_frames(Linker& linker, ObjectFile& file) {
  CieOffsets cies;
  append_live(linker, file, place_within(file), cies);
}

void list_frames(const Linker& linker, const ObjectFile& file, std::vector<FrameIndexRow>& rows) {
  for (const InputFrame& fde : file.frames)
    if (is_placed_fde(fde))
      rows.push_back({code_address(fde), linker.made.eh_frame->address + offset_of(fde)});
}

void split_frames(ObjectFile& file, InputSection& section) {
  if (section.size >> 31 != 0) fail(".eh_frame is too large");
  const RecordArray<Elf64_Rela>& relocations = section.relocations;
  std::vector<std::pair<uint64_t, uint32_t>> cie_at;  // by rising offset
  file.frames.reserve(file.frames.size() + std::min(relocations.size(), file.sections.size()) + 2);
  uint32_t relocation = 0;
  for_each_frame_record({section.data, section.size}, 0, [&](const FrameRecord& record) {
    const uint32_t offset = record.address();
    const uint32_t size = record.bytes().size();
    while (relocation < relocations.size() && relocations[relocation].r_info == no_relocation)
      ++relocation;
    InputFrame frame{&section, offset, size, relocation};
    for (; relocation < relocations.size(); ++relocation) {
      const Elf64_Rela entry = relocations[relocation];
      if (entry.r_info == no_relocation) continue;
      if (entry.r_offset >= offset + frame.size) break;
      if (entry.r_offset < offset + code_pointer_offset ||
          !target::is_pointer_before(entry, offset + frame.size))
        fail("a relocation in .eh_frame is out of place");
    }
    frame.end_relocation = relocation;
    if (const auto cie_offset = record.cie_address(); !cie_offset) {
      cie_at.emplace_back(offset, file.frames.size());
    } else {
      const auto cie = std::ranges::lower_bound(cie_at, std::pair(*cie_offset, 0U));
      if (cie == cie_at.end() || cie->first != *cie_offset) fail("an FDE in .eh_frame has no CIE");
      frame.cie = cie->second;
      attach_fde(file, frame);
      if (frame.code == nullptr) return;
    }
    file.frames.push_back(frame);
  });
}

// To throw an exception, the unwinder must find the record for each return address. This joins the
// records of live code into one .eh_frame, with each distinct CIE once, and adds .eh_frame_hdr, a
// sorted index of them.
void make_eh_frame(Linker& linker) {
  OutputSection* output = linker.made.eh_frame;
  if (output == nullptr) return;
  std::vector<LiveFrames> live(linker.objects.size());
  linker.workers.for_each_index(
      live.size(), [&](size_t number) { live[number] = place_within(*linker.objects[number]); });
  CieOffsets cies;
  size_t count = 0;
  for (size_t number = 0; number < live.size(); ++number) {
    append_live(linker, *linker.objects[number], live[number], cies);
    count += live[number].count;
  }
  output->append(std::string(4, '\0'));
  if (linker.request.eh_frame_header) make_index(linker, count);
}

}  // namespace omos::linker

// New code may lie where old code did, so each description of the old code is made to cover
// nothing. It stays in its section, which tools read from end to end.
#include "server/link/patch/descriptions.h"

#include <algorithm>

#include "server/link/contents.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

using namespace std::string_view_literals;

// A unit of DWARF 4 whose one entry has one attribute, a block that takes up the rest.
struct [[gnu::packed]] FillerUnit {
  uint32_t size;  // after this field
  uint16_t version = 4;
  uint32_t abbreviations = 0;
  uint8_t address_size = 8;
  uint8_t abbreviation = 1;
  uint32_t block_size = 0;
};
// Number 1: DW_TAG_compile_unit, no children, DW_AT_hi_user as DW_FORM_block4.
constexpr auto filler_abbreviations = "\x01\x11\0\xff\x7f\x04\0\0\0"sv;

void write_zeros(PatchBuffer& buffer, const OutputSection& output, uint64_t offset, size_t size) {
  buffer.write(output, offset, std::string(size, '\0'));
}

// Tools skip a range that starts at zero, as it does for code that a link has dropped.
void forget_addresses(const InputSection& section, PatchBuffer& buffer) {
  for (const Elf64_Rela relocation : section.relocations)
    if (const InputSection* target = section.file->section_of(ELF64_R_SYM(relocation.r_info));
        target != nullptr && target->allocated())
      write_zeros(buffer, *section.output, section.offset + relocation.r_offset,
                  target::checked_field_size(section, relocation));
}

}  // namespace

Descriptions::Descriptions(Linker& linker) : linker_(linker) {
  for (const auto& file : linker.objects) list_frames(linker, *file, rows_);
  std::ranges::stable_sort(rows_);
}

void Descriptions::replace(const Replacement& replacement, PatchBuffer& buffer) {
  if (linker_.made.eh_frame != nullptr) replace_frames(replacement, buffer);
  for (const InputSection& section : replacement.old->sections) {
    if (!section.alive || section.allocated()) continue;
    const std::string_view name = section.name();
    if (name == ".debug_info") retire_units(section, buffer);
    if (name == ".debug_aranges" || name == ".debug_frame") forget_addresses(section, buffer);
  }
}

void Descriptions::retire_units(const InputSection& info, PatchBuffer& buffer) {
  OutputSection* abbreviations = linker_.find_output(".debug_abbrev");
  if (info.size == 0) return;
  if (abbreviations == nullptr || info.size < sizeof(FillerUnit) || info.size > INT32_MAX)
    cannot_patch("{} has unusual debug information", info.file->name);
  if (!filler_abbreviations_) {
    filler_abbreviations_ = take_room(*abbreviations, filler_abbreviations.size());
    buffer.write(*abbreviations, *filler_abbreviations_, filler_abbreviations);
  }
  const uint32_t size = info.size;
  buffer.write(*info.output, info.offset,
               record_text(FillerUnit{.size = size - uint32_t{sizeof size},
                                      .abbreviations = *filler_abbreviations_,
                                      .block_size = size - uint32_t{sizeof(FillerUnit)}}));
}

void Descriptions::replace_frames(const Replacement& replacement, PatchBuffer& buffer) {
  OutputSection& output = *linker_.made.eh_frame;
  const ObjectFile& old = *replacement.old;
  // The size of an FDE's code follows the pointer to it, and is as wide.
  for (const InputFrame& fde : old.frames) {
    if (!fde.is_live_fde()) continue;
    const size_t width =
        target::checked_field_size(*fde.section, fde.section->relocations[fde.first_relocation]);
    write_zeros(buffer, output,
                old.frames_offset + fde.output_offset + FrameRecord::code_pointer_offset + width,
                width);
  }
  constexpr size_t end_mark_size = 4;
  output.size -= end_mark_size;
  output.parts.clear();
  append_frames(linker_, *replacement.fresh);
  output.append(std::string(end_mark_size, '\0'));
  check_room(output);
  buffer.write_parts(output);

  std::vector<FrameIndexRow> removed;
  std::vector<FrameIndexRow> added;
  list_frames(linker_, old, removed);
  list_frames(linker_, *replacement.fresh, added);
  replace_rows(std::move(removed), std::move(added), buffer);
}

// Rows shift only between one that goes and one that comes. So each stretch is written that starts
// at a change, and ends where as many have come as have gone.
void Descriptions::replace_rows(std::vector<FrameIndexRow> removed,
                                std::vector<FrameIndexRow> added, PatchBuffer& buffer) {
  constexpr FrameIndexRow end{UINT64_MAX, UINT64_MAX};
  for (std::vector<FrameIndexRow>* rows : {&removed, &added}) {
    std::ranges::sort(*rows);
    rows->push_back(end);
  }
  for (auto going = removed.begin(), coming = added.begin(); std::min(*going, *coming) != end;) {
    const size_t first = std::ranges::lower_bound(rows_, std::min(*going, *coming)) - rows_.begin();
    size_t next = first;
    std::vector<FrameIndexRow> stretch;
    do {
      if (next == rows_.size() || *coming < rows_[next])
        stretch.push_back(*coming++);
      else if (rows_[next++] == *going)
        ++going;
      else
        stretch.push_back(rows_[next - 1]);
    } while (first + stretch.size() != next && (next < rows_.size() || *coming != end));
    if (next == rows_.size()) rows_.resize(first + stretch.size());
    std::ranges::copy(stretch, rows_.data() + first);
    write_rows(first, stretch, buffer);
  }
}

void Descriptions::write_rows(size_t first, const std::vector<FrameIndexRow>& rows,
                              PatchBuffer& buffer) const {
  OutputSection& index = *linker_.made.eh_frame_hdr;
  index.size = frame_index_size(rows_.size());
  check_room(index);
  std::vector<uint8_t> bytes(frame_index_size(rows.size()));
  write_frame_index(bytes.data(), index.address, linker_.made.eh_frame->address, rows);
  buffer.write(index, frame_index_size(first), text_of(bytes).substr(frame_index_size(0)));
  const uint32_t count = rows_.size();  // the header's last field
  buffer.write(index, frame_index_size(0) - sizeof count, record_text(count));
}

}  // namespace omos::linker

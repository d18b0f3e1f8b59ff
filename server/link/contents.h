// The bytes of sections: unpacked, split, and cut into parts for writing.
#pragma once

#include "server/elf/eh_frame.h"
#include "server/link/state.h"

namespace omos::linker {

// Writes the section's `size` bytes, not yet relocated.
void copy_contents(const InputSection& section, uint8_t* out);  // compression.cc

// For any thread. A section that cannot be merged after all is left whole.
void cut_into_pieces(Linker& linker, InputSection& section);  // merge.cc

// For any thread. An object's .eh_frame refers to all its functions, so as one section it would
// keep them all alive. This splits it into records, and attaches each to the code that it
// describes.
void split_frames(ObjectFile& file, InputSection& section);  // eh_frame.cc

// The work on an object that can be done as soon as its groups are chosen: the two above.
void digest_sections(Linker& linker, ObjectFile& file);  // load.cc

// Both in eh_frame.cc. The first appends the object's live records, with CIEs of its own. The
// second adds their rows of .eh_frame_hdr, once addresses are final.
void append_frames(Linker& linker, ObjectFile& file);
void list_frames(const Linker& linker, const ObjectFile& file, std::vector<FrameIndexRow>& rows);

// Fills in ObjectFile::reaches and ObjectFile::addresses.
void note_addresses(Linker& linker, ObjectFile& file);  // parts.cc
// Writes the section's `size` bytes, relocated.
void fill_section(const Linker& linker, const InputSection& section, uint8_t* out);  // parts.cc

// Calls `visit` with each section that must stay if this one does, and sometimes with null.
template <typename Visit>
void for_each_section_kept_by(const InputSection& section, const Visit& visit) {
  const ObjectFile& file = *section.file;
  const auto visit_targets = [&](const InputSection& user, size_t first, size_t end) {
    for (size_t at = first; at < end; ++at)
      visit(file.section_of(ELF64_R_SYM(user.relocations[at].r_info)));
  };
  visit_targets(section, 0, section.relocations.size());
  visit(file.section_at[section.next_in_group]);  // a group stays whole
  // Live code keeps its exception table and personality routine.
  for (uint32_t at = section.first_frame; at != no_index; at = file.frames[at].next) {
    const InputFrame& fde = file.frames[at];
    const InputFrame& cie = file.frames[fde.cie];
    visit_targets(*fde.section, fde.first_relocation + 1, fde.end_relocation);
    visit_targets(*cie.section, cie.first_relocation, cie.end_relocation);
  }
}

// Turns the output's members, which have their offsets, into parts.
void cut_into_parts(const Linker& linker, OutputSection& output);  // parts.cc

}  // namespace omos::linker

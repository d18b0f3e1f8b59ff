// Keeps what describes the code true: the unwind tables, and the debug information.
#pragma once

#include "server/elf/eh_frame.h"
#include "server/link/patch/patch.h"
#include "server/link/patch/patch_buffer.h"

namespace omos::linker {

class Descriptions {
 public:
  explicit Descriptions(Linker& linker);
  // The fresh object has its addresses.
  void replace(const Replacement& replacement, PatchBuffer& buffer);

 private:
  void replace_frames(const Replacement& replacement, PatchBuffer& buffer);
  void replace_rows(std::vector<FrameIndexRow> removed, std::vector<FrameIndexRow> added,
                    PatchBuffer& buffer);
  void write_rows(size_t first, const std::vector<FrameIndexRow>& rows, PatchBuffer& buffer) const;
  void retire_units(const InputSection& info, PatchBuffer& buffer);

  Linker& linker_;
  std::vector<FrameIndexRow> rows_;  // of .eh_frame_hdr, sorted
  std::optional<uint32_t> filler_abbreviations_;
};

}  // namespace omos::linker

// Decides which sections of the replacing objects stay, and where they lie.
#pragma once

#include "server/link/patch/patch.h"
#include "server/link/patch/patch_buffer.h"

namespace omos::linker {

// Finds the sections' namesakes and outputs, and drops those that nothing reaches. It changes
// nothing but the fresh objects.
void choose_sections(Linker& linker, std::span<Replacement> replacements);

class Placement {
 public:
  explicit Placement(Linker& linker);
  // Gives the fresh sections their offsets. Of their bytes, it writes only new merged pieces.
  void place(const Replacement& replacement, PatchBuffer& buffer);

 private:
  // The distinct strings or constants of one kind, with their offsets in the output section.
  struct Pool {
    InputSection* start = nullptr;  // of that section
    std::unordered_map<std::string_view, uint32_t> offsets;
  };
  Pool& pool_for(const InputSection& section);
  void merge(InputSection& section, PatchBuffer& buffer);

  Linker& linker_;
  std::map<std::tuple<const OutputSection*, uint64_t, uint8_t, bool>, Pool> pools_;
  std::unordered_map<const InputSection*, uint64_t> capacities_;  // of those that a patch placed
};

}  // namespace omos::linker

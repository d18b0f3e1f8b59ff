// How far the regions of a script's MEMORY are filled, in one pass over the layout.
#pragma once

#include "server/link/script/evaluator.h"

namespace omos::linker {

// For each loaded section, the first three methods are called in their order.
class RegionCursors {
 public:
  RegionCursors(Linker& linker, ScriptEvaluator& evaluator)
      : linker_(linker), evaluator_(evaluator) {}

  // The next free address of the section's region, if it has one.
  std::optional<uint64_t> enter(const OutputSection& section, bool has_address);
  uint64_t load_address(const OutputSection& section, bool has_address, uint64_t padding);
  void advance(const OutputSection& section, uint64_t end);
  void finish(bool is_last);

 private:
  struct Cursor {
    const MemoryRegion* region = nullptr;  // null for memory at large
    uint64_t origin = 0;
    uint64_t length = 0;
    uint64_t next = 0;
    // A section is loaded like the one before it in its region.
    uint64_t load_distance = 0;
    uint64_t last_address = 0;
    Cursor* load_cursor = nullptr;
  };
  Cursor& cursor_of(const MemoryRegion* region);
  void fill(Cursor& cursor, const OutputSection& section, uint64_t start, uint64_t end);

  Linker& linker_;
  ScriptEvaluator& evaluator_;
  std::map<const MemoryRegion*, Cursor> cursors_;
  Cursor* current_ = nullptr;
  bool follows_named_region_ = false;
};

}  // namespace omos::linker

// How an image's memory is cut into mappings, and where the bytes of each are stored.
#pragma once

#include <sys/mman.h>

#include <functional>
#include <string>
#include <vector>

#include "server/image/image.h"

namespace omos {

// What a mapping's bytes come from.
enum class Backing {
  huge_code,  // a region of its own on huge pages, which images can share
  own_code,   // likewise, on small pages
  base,   // a region that holds PlannedMapping::base; overlays follow where the image differs from
          // it
  code,   // the image's region of read-only pages
  data,   // the image's region of writable pages
  zeros,  // anonymous memory
  huge_zeros,  // likewise, on a huge page
  copy,        // no mapping: stored with the data, and read into the mapping in front
  file,        // the module's original file, from PlannedMapping::offset
  slid_copy,   // the launch's slid copy
};

// One mapping that the loader will make.
struct PlannedMapping {
  Range range;
  int protection = 0;
  Backing backing = Backing::code;
  const ImageModule* module = nullptr;  // null for the mappings that split libraries share
  Range content;                        // the part that the image holds; the rest is padding
  bool is_overlay = false;              // replaces pages of the mapping in front
  std::string base;                     // for Backing::base

  // Set when the regions are written, but for the offset in an original file.
  uint16_t region = launch::anonymous_region;
  uint64_t offset = 0;
  bool is_populated = false;   // as launch::populated
  bool has_huge_data = false;  // for Backing::slid_copy

  bool is_huge() const {
    return backing == Backing::huge_code || backing == Backing::huge_zeros || has_huge_data;
  }
  std::string module_text() const { return module != nullptr ? module->path : "(split libraries)"; }
  std::string protection_text() const {  // as in /proc/PID/maps
    const auto letter = [&](int bit, char yes) { return (protection & bit) != 0 ? yes : '-'; };
    return {letter(PROT_READ, 'r'), letter(PROT_WRITE, 'w'), letter(PROT_EXEC, 'x')};
  }
  bool is_writable() const { return (protection & PROT_WRITE) != 0; }
};

// Padding or zeros up to this size cost a launch less than another mapping.
constexpr uint64_t cheap_filler = 64 << 10;

// The pages of `range` that `is_wanted`, as runs. Those at most `gap` apart are joined.
std::vector<Range> runs_of_pages(Range range, uint64_t gap,
                                 const std::function<bool(Address page)>& is_wanted);

struct Layout {
  std::vector<PlannedMapping> mappings;         // by address; an overlay follows what it covers
  std::vector<launch::Protection> protections;  // RELRO that the loader repairs first
  std::vector<launch::Protection> core_ranges;  // these two as in proto/manifest.h
  uint32_t early_core_range_count = 0;
  // The pointers that the loader slides: launch::PointerPage records, behind the data in its
  // region.
  uint32_t pointer_page_count = 0;
  uint16_t pointer_table_region = 0;
  uint64_t pointer_table_offset = 0;

  // Adds a mapping behind those that start at or below its address.
  void add(PlannedMapping mapping);
  // Likewise, after taking its range out of the others, which must have no padding.
  void replace(PlannedMapping mapping);
  // Has the loader read the image's bytes over these pages of a writable mapping.
  void add_copy(const ImageModule& module, Range pages);
  // Makes one mapping of each two neighbours that have the same module and backing, if
  // `should_merge` agrees. It covers the gap between them, and allows what either allowed. Mappings
  // of original files stay apart.
  void merge(const std::function<bool(const PlannedMapping& first, const PlannedMapping& second)>&
                 should_merge);
};

}  // namespace omos

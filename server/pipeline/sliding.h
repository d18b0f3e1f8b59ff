// Fresh addresses for each launch. The pages that hold pointers differ from launch to launch, so
// they cannot be shared like the rest. Either the loader maps them writable and slides them, or the
// daemon has done so in a copy. This stage makes a layout for each way.
#pragma once

#include <optional>

#include "proto/records.pb.h"
#include "server/emit/program.h"
#include "server/image/layout.h"

namespace omos {

// Whether the blueprint asks for the same addresses in every launch.
bool keeps_fixed_addresses(const Program& program);

class Sliding {
 public:
  // `layout` is complete, and has not been given regions yet.
  Sliding(const Image& image, const Layout& layout);

  // launch::PointerPage records: those that the loader always slides, then those of a copy.
  const std::string& pointer_table() const { return pointer_table_; }
  // A few pages cost the loader less than a copy of them does.
  bool has_copy() const { return copy_memory_ >= 10 * page_size; }

  // These take the layout once it has its regions. A copy counts as one more, in front of the
  // files.
  Layout layout_without_copy(const Layout& layout) const { return rearranged(layout, false); }
  Layout layout_with_copy(const Layout& layout, uint16_t region_count) const;
  records::CopyPlan copy_plan(const Layout& layout) const;  // but for its manifest

 private:
  // Pages with pointers, and a few between them.
  struct SlidRange {
    Range pages;
    int protection = 0;
    const ImageModule* module = nullptr;
    std::optional<uint64_t> copy_offset;  // none if the loader always slides them
  };

  void add_ranges(const PlannedMapping& mapping, const Layout& layout);
  bool belongs_in_copy(const PlannedMapping& mapping, const SlidRange& range,
                       const Layout& layout) const;
  void write_pointer_table();
  const SlidRange* range_at(Address address) const;
  std::vector<PlannedMapping> pieces_of(const PlannedMapping& mapping) const;
  PlannedMapping take_zeros_off(PlannedMapping& piece) const;
  Layout rearranged(const Layout& layout, bool has_copy) const;

  const Image& image_;
  std::vector<SlidRange> ranges_;  // by address
  std::string pointer_table_;
  uint32_t own_page_count_ = 0;  // of the table's first records
  uint64_t copy_size_ = 0;
  uint64_t copy_memory_ = 0;
};

}  // namespace omos

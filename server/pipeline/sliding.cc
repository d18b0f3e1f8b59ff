// Cuts the pages that hold pointers out of the mappings.
#include "server/pipeline/sliding.h"

#include <algorithm>

#include "proto/slide.h"
#include "server/capture/module_file.h"
#include "server/passes/plan.h"
#include "server/pipeline/layout.h"

namespace omos {
namespace {

Range one_page(Address start) { return {start, start + page_size}; }

Range whole_huge_pages(Range range) {
  const Address start{align_up(range.start.value, huge_page_size)};
  return {start, std::max(start, Address{align_down(range.end.value, huge_page_size)})};
}

uint64_t count_pointer_pages(const Image& image, Range pages) {
  uint64_t count = 0;
  for (Address page = pages.start; page < pages.end; page = page + page_size)
    count += image.pointers.overlaps(one_page(page)) ? 1 : 0;
  return count;
}

bool holds_instructions(const Image& image, Range pages) {
  for (const ImageModule& module : image.modules)
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
      if ((segment.p_flags & PF_X) != 0 && moved(pages_of(segment), module.base).overlaps(pages))
        return true;
  return false;
}

// A pipe keeps the pages that it is given this way, after the process and its mappings have gone.
bool may_lend_pages(const Image& image) {
  return std::ranges::any_of(image.modules, [](const ImageModule& module) {
    return std::ranges::count(module.elf->imports(), "vmsplice", &DynamicSymbol::name) != 0;
  });
}

}  // namespace

bool keeps_fixed_addresses(const Program& program) {
  const auto asks = [](const Specialization& each) {
    return each.kind == "fixed-addresses" || each.kind == "lib-constrained";
  };
  return !program.constraints.empty() || std::ranges::any_of(program.specializations, asks);
}

Sliding::Sliding(const Image& image, const Layout& layout) : image_(image) {
  for (const PlannedMapping& mapping : layout.mappings)
    if (!mapping.is_overlay && mapping.backing != Backing::copy) add_ranges(mapping, layout);
  write_pointer_table();
}

void Sliding::add_ranges(const PlannedMapping& mapping, const Layout& layout) {
  const Range whole = mapping.range;
  if (!image_.pointers.overlaps(whole)) return;
  const auto has_pointer = [&](Address page) { return image_.pointers.overlaps(one_page(page)); };
  // RELRO may have been joined to the code in front of it.
  Address code_end = (mapping.protection & PROT_EXEC) != 0 ? whole.end : whole.start;
  if (mapping.module != nullptr && !mapping.is_writable())
    if (const Range relro = moved(relro_pages(*mapping.module->elf), mapping.module->base);
        relro.overlaps(whole) && relro.end >= whole.end)
      code_end = std::max(whole.start, relro.start);

  std::vector<SlidRange> found;
  // A sandbox may forbid making written pages executable. In the joined code of split libraries,
  // these are RELRO that has stayed.
  for (const Range run : runs_of_pages({whole.start, code_end}, 0, has_pointer)) {
    const bool is_code = mapping.module != nullptr || holds_instructions(image_, run);
    found.push_back({run, is_code ? mapping.protection : PROT_READ, mapping.module});
  }
  for (Range run : runs_of_pages({code_end, whole.end}, cheap_filler, has_pointer)) {
    if (run.start - whole.start <= cheap_filler && code_end == whole.start) run.start = whole.start;
    if (whole.end - run.end <= cheap_filler) run.end = whole.end;
    found.push_back({run, mapping.protection & ~PROT_EXEC, mapping.module});
  }
  for (SlidRange& range : found) {
    if (belongs_in_copy(mapping, range, layout)) {
      if (whole_huge_pages(range.pages).size() != 0)
        copy_size_ += (range.pages.start.value - copy_size_) % huge_page_size;
      range.copy_offset = std::exchange(copy_size_, copy_size_ + range.pages.size());
      copy_memory_ += range.pages.size();
    }
    ranges_.push_back(range);
  }
}

// A page that the process writes is held twice if it comes from a copy. So the loader slides what
// is always written, and the data of any module that could add much to the process's memory.
bool Sliding::belongs_in_copy(const PlannedMapping& mapping, const SlidRange& range,
                              const Layout& layout) const {
  constexpr uint64_t small_share = 16;  // as a divisor
  constexpr uint64_t least_pages = 64;  // in a smaller process, even one is much
  const auto is_written_overlay = [&](const PlannedMapping& other) {
    return other.range.overlaps(range.pages) &&
           (other.backing == Backing::copy || (other.is_overlay && other.is_writable()));
  };
  if ((range.protection & PROT_EXEC) != 0 || mapping.backing == Backing::file ||
      std::ranges::any_of(layout.mappings, is_written_overlay))
    return false;
  if (!mapping.is_writable() || mapping.module == nullptr) return true;
  const uint64_t all = image_.pointers.pages().size();
  return !mapping.module->is_interpreter && mapping.module != image_.libc() &&
         !image_.has_fixups(range.pages) && all >= least_pages &&
         count_pointer_pages(image_, range.pages) * small_share <= all;
}

void Sliding::write_pointer_table() {
  std::string of_copy;
  for (const auto& [start, words] : image_.pointers.pages()) {
    const SlidRange* range = range_at(start);
    if (range == nullptr) fail("the pointers at {:#x} lie in no mapping", start.value);
    launch::PointerPage page{start.value,
                             range->copy_offset.value_or(0) + (start - range->pages.start)};
    std::ranges::copy(words, page.words);
    (range->copy_offset ? of_copy : pointer_table_) += record_text(page);
    // Only a misaligned pointer can end in another range than it starts in.
    const Address last_byte = start + (page_size - 1);
    if (words.back() >> 63 != 0 && range_at(last_byte) != range)
      fail("the pointer at {:#x} lies across two mappings", last_byte.value - 7);
  }
  own_page_count_ = pointer_table_.size() / sizeof(launch::PointerPage);
  pointer_table_ += of_copy;
}

const Sliding::SlidRange* Sliding::range_at(Address address) const {
  const auto found = std::ranges::upper_bound(
      ranges_, address, {}, [](const SlidRange& range) { return range.pages.end; });
  return found != ranges_.end() && found->pages.contains(address) ? &*found : nullptr;
}

// Each piece lies either in one slid range, or in none.
std::vector<PlannedMapping> Sliding::pieces_of(const PlannedMapping& mapping) const {
  std::vector<PlannedMapping> pieces;
  Address start = mapping.range.start;
  const auto cut_at = [&](Address end) {
    if (end <= start) return;
    PlannedMapping& piece = pieces.emplace_back(
        PlannedMapping{.range = {start, end},
                       .protection = mapping.protection,
                       .backing = mapping.backing,
                       .module = mapping.module,
                       .content = {std::max(start, mapping.content.start), end},
                       .is_overlay = mapping.is_overlay,
                       .region = mapping.region,
                       .offset = mapping.offset + (start - mapping.range.start)});
    start = piece.range.end;
  };
  for (const SlidRange& range : ranges_) {
    if (!range.pages.overlaps(mapping.range)) continue;
    cut_at(range.pages.start);
    cut_at(std::min(range.pages.end, mapping.range.end));
  }
  cut_at(mapping.range.end);
  return pieces;
}

// Populating the zeros at its end would only take memory. The kernel joins the two mappings again.
PlannedMapping Sliding::take_zeros_off(PlannedMapping& piece) const {
  PlannedMapping zeros = piece;
  piece.range.end = {align_up(image_.end_of_content(piece.range).value, page_size)};
  piece.content.end = zeros.range.start = zeros.content.start = piece.range.end;
  zeros.offset += piece.range.size();
  zeros.is_populated = false;
  return zeros;
}

Layout Sliding::rearranged(const Layout& layout, bool has_copy) const {
  Layout result{
      .protections = layout.protections,
      .pointer_page_count = static_cast<uint32_t>(
          has_copy ? own_page_count_ : pointer_table_.size() / sizeof(launch::PointerPage)),
      .pointer_table_region = layout.pointer_table_region,
      .pointer_table_offset = layout.pointer_table_offset};
  const auto is_copied = [&](const SlidRange* range) {
    return has_copy && range != nullptr && range->copy_offset;
  };
  for (const PlannedMapping& mapping : layout.mappings) {
    for (PlannedMapping& piece : pieces_of(mapping)) {
      const SlidRange* range = range_at(piece.range.start);
      if (is_copied(range)) continue;
      if (range != nullptr && !piece.is_writable()) piece.protection = read_write;
      // One call is cheaper than a fault on most pages.
      piece.is_populated =
          range != nullptr && piece.backing != Backing::file &&
          piece.region != launch::anonymous_region &&
          3 * count_pointer_pages(image_, piece.range) * page_size >= 2 * piece.range.size();
      if (piece.is_populated) result.add(take_zeros_off(piece));
      result.add(std::move(piece));
    }
  }
  // A piece that stays writable need not have been cut.
  result.merge([](const PlannedMapping& first, const PlannedMapping& second) {
    return first.range.end == second.range.start && first.protection == second.protection &&
           first.region == second.region && first.offset + first.range.size() == second.offset &&
           !first.is_populated && !second.is_populated && !first.is_overlay && !second.is_overlay;
  });
  for (const SlidRange& range : ranges_)
    if (!is_copied(&range) && (range.protection & PROT_WRITE) == 0)
      result.protections.push_back(
          {range.pages.start.value, range.pages.size(), static_cast<uint64_t>(range.protection)});
  return result;
}

Layout Sliding::layout_with_copy(const Layout& layout, uint16_t region_count) const {
  Layout result = rearranged(layout, true);
  for (PlannedMapping& mapping : result.mappings)
    if (mapping.backing == Backing::file) ++mapping.region;
  std::vector<PlannedMapping> copied;
  for (const SlidRange& range : ranges_) {
    if (!range.copy_offset) continue;
    // RELRO and the data behind it are mapped as one and parted by mprotect. That costs no more,
    // and one write in between puts both into a core.
    PlannedMapping* last = copied.empty() ? nullptr : &copied.back();
    if (last != nullptr && last->range.end == range.pages.start && last->protection == PROT_READ &&
        range.protection == read_write && last->offset + last->range.size() == range.copy_offset) {
      result.protections.push_back({last->range.start.value, last->range.size(), PROT_READ});
      last->range.end = last->content.end = range.pages.end;
      last->protection = read_write;
    } else {
      copied.push_back({.range = range.pages,
                        .protection = range.protection,
                        .backing = Backing::slid_copy,
                        .module = range.module,
                        .content = range.pages,
                        .region = region_count,
                        .offset = *range.copy_offset,
                        .has_huge_data = whole_huge_pages(range.pages).size() != 0});
    }
  }
  for (PlannedMapping& mapping : copied) result.add(std::move(mapping));
  return result;
}

records::CopyPlan Sliding::copy_plan(const Layout& layout) const {
  records::CopyPlan plan;
  plan.set_size(copy_size_);
  plan.set_memory_bytes(copy_memory_);
  plan.set_is_reusable(!may_lend_pages(image_));
  for (const PlannedMapping& mapping : layout.mappings) {
    for (const PlannedMapping& piece : pieces_of(mapping)) {
      const SlidRange* range = range_at(piece.range.start);
      if (range == nullptr || !range->copy_offset) continue;
      records::CopyPlan::Piece& added = *plan.add_pieces();
      added.set_region(piece.region);
      added.set_region_offset(piece.offset);
      added.set_offset(*range->copy_offset + (piece.range.start - range->pages.start));
      // Zeros at the end stay a hole, unless they cover something.
      added.set_size(piece.is_overlay ? piece.range.size()
                                      : image_.end_of_content(piece.range) - piece.range.start);
    }
  }
  for (const SlidRange& range : ranges_) {
    const Range huge = whole_huge_pages(range.pages);
    if (!range.copy_offset || huge.size() == 0) continue;
    records::CopyPlan::Span& added = *plan.add_huge_pages();
    added.set_offset(*range.copy_offset + (huge.start - range.pages.start));
    added.set_size(huge.size());
  }
  const uint64_t skipped = own_page_count_ * sizeof(launch::PointerPage);
  plan.mutable_pointer_table()->set_region(layout.pointer_table_region);
  plan.mutable_pointer_table()->set_region_offset(layout.pointer_table_offset + skipped);
  plan.mutable_pointer_table()->set_size(pointer_table_.size() - skipped);
  return plan;
}

}  // namespace omos

// Fills pages from the image, and tags its pointers and the words that each launch writes.
#include "server/passes/preinit/image_memory.h"

#include <sys/syscall.h>

#include <bit>

#include "server/passes/preinit/reach.h"

namespace omos {
namespace {

using arch::Origin;
using launch::Source;

// The first entry that overlaps `range`; null if there is none.
template <typename Entry>
const Entry* overlapping(const std::map<Address, Entry>& entries, Range range) {
  auto found = entries.upper_bound(range.start);
  if (found != entries.begin() && std::prev(found)->second.end > range.start) --found;
  return found != entries.end() && found->first < range.end ? &found->second : nullptr;
}

Origin origin_of(const launch::Fixup& fixup) {
  switch (fixup.source) {
    case Source::canary:
      return fixup.addend == 0 ? Origin::canary : Origin::process;
    case Source::pointer_guard:
      return fixup.addend == 0 ? Origin::pointer_guard : Origin::process;
    case Source::thread_id:
      return fixup.addend == 0 ? Origin::thread_id : Origin::process;
    case Source::auxiliary_value:
      return fixup.index == AT_SYSINFO_EHDR ? Origin::vdso : Origin::arguments;
    case Source::constant:
    case Source::random:
    case Source::rseq_size:
      return Origin::process;
    default:
      return Origin::arguments;
  }
}

// Tags those of the bytes that lie in the page at `start`.
void tag_bytes(Range bytes, Origin origin, Address start, arch::TrackedPage& page) {
  for (Address byte = std::max(bytes.start, start); byte < std::min(bytes.end, start + page_size);
       byte = byte + 1) {
    const uint8_t tag = arch::is_opaque(origin) ? arch::make_tag(origin, 0)
                                                : arch::tags_of(origin) >> 8 * (byte - bytes.start);
    if (tag != 0) page.tags[byte - start] = tag;
  }
}

}  // namespace

ImageMemory::ImageMemory(const Capture& capture)
    : TrackedMemory(capture.image.slid, stack),
      heap{capture.heap_end, capture.heap_end},
      image_(capture.image) {
  for (const ImageModule& module : image_.modules) {
    add_areas(module);
    if (module.is_interpreter) {
      areas_[module.span.end + patch_data_size] = {capture.heap_end, nullptr, true};
      // The slots for time and gettimeofday lead to the patch area.
      const Address patch_code = module.span.start - patch_code_size;
      areas_[patch_code] = {module.span.start};
      forbidden_code_[patch_code] = {module.span.start, "read the clock"};
    }
    // ld.so does not know which constructors have run here, and would call them again.
    if (module.entry_pointers == Address{}) continue;
    const Address init = module.entry_pointers + DT_INIT * 8;
    forbidden_data_[init] = {init + 8, "call dlopen"};
  }
  add_values_of_launch(capture);
}

// Split libraries share pages, so this goes by the page where two would overlap.
void ImageMemory::add_areas(const ImageModule& module) {
  const auto add = [&](Range pages, const ImageModule* code_of, bool is_writable) {
    while (pages.size() != 0 && overlapping(areas_, {pages.start, pages.start + 1}) != nullptr)
      pages.start = pages.start + page_size;
    while (pages.size() != 0 && overlapping(areas_, {pages.end - 1, pages.end}) != nullptr)
      pages.end = pages.end - page_size;
    if (pages.size() != 0) areas_[pages.start] = {pages.end, code_of, is_writable};
  };
  for (const Range bytes : writable_bytes(module))
    add({{align_down(bytes.start.value, page_size)}, {align_up(bytes.end.value, page_size)}},
        nullptr, true);
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
    add(moved(pages_of(segment), module.base),
        (segment.p_flags & (PF_X | PF_W)) == PF_X ? &module : nullptr, false);
}

void ImageMemory::add_values_of_launch(const Capture& capture) {
  for (const auto& [address, fixup] : image_.fixups) {
    reserve_for_launch({address, address + fixup.size}, origin_of(fixup));
    if (origin_of(fixup) == Origin::pointer_guard) pointer_guard = image_.word(address);
  }
  for (const IdentityWords& words : capture.identities)
    reserve_for_launch({words.address, words.address + 16}, Origin::process);
  // The kernel keeps the number of the CPU there.
  for (const launch::Call& call : capture.calls)
    if (call.number == SYS_rseq)
      reserve_for_launch({{call.arguments[0]}, {call.arguments[0] + call.arguments[1]}},
                         Origin::process);
}

void ImageMemory::reserve_for_launch(Range bytes, Origin origin) {
  if (overlapping(reserved_, bytes) == nullptr) {
    reserved_[bytes.start] = {bytes.end, origin};
  } else {
    for (Address byte = bytes.start; byte < bytes.end; byte = byte + 1)
      if (!is_reserved(byte)) reserved_[byte] = {byte + 1, arch::opaque_form(origin)};
  }
  discard(bytes);
}

bool ImageMemory::is_reserved(Address address) const {
  return overlapping(reserved_, {address, address + 1}) != nullptr;
}

void ImageMemory::forbid_data(Range bytes, const std::string& reason) {
  forbidden_data_[bytes.start] = {bytes.end, reason};
  update_watches(bytes);
}

void ImageMemory::forbid_code(Range pages, const std::string& reason) {
  forbidden_code_[pages.start] = {pages.end, reason};
  update_watches(pages);
}

std::vector<Range> ImageMemory::writes_of(const std::function<void()>& action) {
  constexpr Range everything{{0}, {UINT64_MAX}};
  std::vector<Range> writes;
  writes_ = &writes;
  update_watches(everything);
  action();
  writes_ = nullptr;
  roll_back();
  update_watches(everything);
  return writes;
}

// From the file: the passes' changes do not alter what code does, but lead to the patch area.
Bytes ImageMemory::code_at(Address address) const {
  const Area* area = overlapping(areas_, {address, address + 1});
  if (area == nullptr || area->code_of == nullptr) return {};
  try {
    return area->code_of->elf->bytes_from(address - area->code_of->base);
  } catch (const Error&) {
    return {};  // the rest of a segment's last page
  }
}

// A pointer that starts in the page in front may end in this one.
void ImageMemory::tag_pointers(Address start, arch::TrackedPage& page) const {
  const PointerSet::Pages& pages = image_.pointers.pages();
  for (auto each = pages.upper_bound(start - page_size);
       each != pages.end() && each->first < start + page_size; ++each) {
    Address first = each->first;
    for (uint64_t bits : each->second) {
      for (; bits != 0; bits &= bits - 1) {
        const Address word = first + 8 * std::countr_zero(bits);
        tag_bytes({word, word + 8}, Origin::image, start, page);
      }
      first = first + 64 * 8;
    }
  }
}

bool ImageMemory::fill(Address start, arch::TrackedPage& page) const {
  page.origin = stack.contains(start) ? Origin::stack : arithmetic.address_in_image(start).origin;
  page.is_writable = true;
  if (stack.contains(start) || heap.contains(start)) return true;
  const Area* area = overlapping(areas_, {start, start + 1});
  if (area == nullptr) return false;
  page.is_writable = area->is_writable;
  std::ranges::copy(image_.bytes(start, page_size), page.bytes.begin());
  tag_pointers(start, page);
  auto each = reserved_.lower_bound(start);
  if (each != reserved_.begin()) --each;
  for (; each != reserved_.end() && each->first < start + page_size; ++each)
    tag_bytes({each->first, each->second.end}, each->second.origin, start, page);
  return true;
}

bool ImageMemory::is_watched(Range page) const {
  return writes_ != nullptr || overlapping(reserved_, page) != nullptr ||
         overlapping(forbidden_data_, page) != nullptr ||
         overlapping(forbidden_code_, page) != nullptr;
}

void ImageMemory::check(Range bytes, arch::Access access) {
  if (access == arch::Access::write && writes_ != nullptr) {
    if (!stack.contains(bytes.start)) writes_->push_back(bytes);
    return;
  }
  if (access == arch::Access::write && overlapping(reserved_, bytes) != nullptr)
    arch::disqualify("change the arguments, the environment, or another value of one process");
  if (const Prohibition* prohibition =
          overlapping(access == arch::Access::execute ? forbidden_code_ : forbidden_data_, bytes))
    throw arch::Disqualified(prohibition->reason);
}

}  // namespace omos

// Bounds what slides, and chooses the slide at which it is captured again.
#include "server/capture/sliding.h"

#include <algorithm>

#include "proto/slide.h"
#include "server/image/refusal.h"

namespace omos {

void choose_slid_range(const std::vector<LoadedModule>& modules, std::vector<Range> beside,
                       Image& image) {
  const auto is_fixed = [](const LoadedModule& module) {
    return module.file->elf->header().e_type == ET_EXEC;
  };
  uint64_t step = launch::least_slide_step;
  for (const LoadedModule& module : modules) {
    if (is_fixed(module)) continue;
    beside.push_back(module.span());
    step = std::max(step, module.file->alignment);
  }
  std::erase_if(beside, [](Range range) { return range.size() == 0; });
  if (beside.empty()) return;
  // With the padding in front of huge pages, and the address behind the last byte.
  image.slid = {{align_down(std::ranges::min(beside, {}, &Range::start).start.value, step)},
                std::ranges::max(beside, {}, &Range::end).end + page_size};
  image.slide_step = step;
  if (image.slid.size() + step > launch::max_slid_size)
    refuse(Reason::unsupported, "the program is too large to be given fresh addresses");
  // No direct call may join what moves to what does not.
  constexpr uint64_t reach = uint64_t{2} << 30;
  for (const LoadedModule& module : modules)
    if (is_fixed(module) &&
        module.span().overlaps({image.slid.start - reach, image.slid.end + reach}))
      refuse(Reason::address_in_use, "{} is linked for an address among its libraries",
             module.file->path);
}

// An address that is slid by a multiple of a large prime changes its remainder by every smaller
// one, so a hash table that is keyed by addresses shows. The slide ends below the worker's own
// heap.
uint64_t slide_of_second_run(const Image& image) {
  constexpr uint64_t prime = 500'009;
  if (image.slid.size() == 0) return 0;
  return align_down(prime * launch::least_slide_step, image.slide_step) | image.slide_step;
}

}  // namespace omos

// Bounds what slides, and chooses the slides at which it is captured.
#include "server/capture/sliding.h"

#include <algorithm>

#include "proto/slide.h"
#include "server/image/refusal.h"

namespace omos {
namespace {

// An address that is slid by a multiple of a large prime changes its remainder by every smaller
// one, so a hash table that is keyed by addresses shows. All slides end below the worker's own
// heap.
constexpr std::array<uint64_t, max_runs> steps_of_run{0,       500'009, 611'953, 350'377,
                                                      224'737, 479'909, 104'729};

}  // namespace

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

uint64_t slide_of_run(const Image& image, int number) {
  if (number == 0 || image.slid.size() == 0) return 0;
  return align_down(steps_of_run.at(number) * launch::least_slide_step, image.slide_step) |
         image.slide_step;
}

}  // namespace omos

// The share-code pass. By default all of an image's read-only pages are one region, so two programs
// that use the same library hold it twice, on disk and in memory. Regions are named by their
// content: if a library's code is a region of its own and has the same bytes in both images, they
// share it. That costs a launch a descriptor, so it is done only for code on huge pages, and for
// the libraries that a blueprint constrains or multiplexes.
#include <algorithm>

#include "server/passes/stages.h"

namespace omos {
namespace {

// The rest of launch::max_regions is left to large libraries.
constexpr size_t max_small_regions = 150;

}  // namespace

// Chooses the modules, so that later passes write nothing into them that belongs to one program.
void share_code(const ImageStage& stage) {
  size_t small_regions = 0;
  for (ImageModule& module : stage.image.modules) {
    module.shares_code = module.huge_code.size() != 0;
    const bool is_whole_library = &module != &stage.image.executable() && !module.is_interpreter &&
                                  module.split_data.size() == 0;
    if (is_whole_library && asks_to_share(stage.program, module.real_path) &&
        small_regions++ < max_small_regions)
      module.shares_code = true;
  }
}

void share_code(const RegionsStage& stage) {
  for (PlannedMapping& mapping : stage.layout.mappings) {
    const ImageModule* module = mapping.module;
    if (module != nullptr && module->shares_code && module != &stage.capture.image.executable() &&
        mapping.range.end <= first_writable_page(*module->elf, module->base, module->span))
      mapping.backing = Backing::own_code;
  }
}

}  // namespace omos

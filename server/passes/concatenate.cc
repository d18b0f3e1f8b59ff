// The concatenate pass. Each mapping costs a launch a system call, and an ELF file has about four
// in front of its data: headers, code, constants and RELRO. Since the image is already relocated,
// none of them is written any more, so they can be one mapping that is readable and executable.
#include "server/passes/stages.h"

namespace omos {

void concatenate_segments(const MappingsStage& stage) {
  stage.layout.merge([](const PlannedMapping& first, const PlannedMapping& second) {
    return first.module->passes.has(Pass::concatenate) && !first.is_writable() &&
           !second.is_writable() && second.range.start - first.range.end <= cheap_filler;
  });
}

}  // namespace omos

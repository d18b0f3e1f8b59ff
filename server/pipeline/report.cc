// Describes an image as a message.
#include "server/pipeline/report.h"

#include <algorithm>

#include "proto/image_report.pb.h"
#include "proto/repeated_fields.h"
#include "server/passes/pass_table.h"

namespace omos {
namespace {

template <typename Message>
void set_range(Message& message, Range range) {
  message.set_start(range.start.value);
  message.set_end(range.end.value);
}

void describe(const PlannedMapping& mapping, control::ReportedMapping& reported) {
  set_range(reported, mapping.range);
  reported.set_protection(mapping.protection_text());
  reported.set_huge(mapping.is_huge());
  reported.set_module(mapping.module_text());
}

void describe(const ImageModule& module, Range huge, control::ReportedModule& reported) {
  set_range(reported, module.span);
  reported.set_path(module.path);
  reported.set_size(module.span.size() + module.split_data.size());
  if (module.split_data.size() != 0) set_range(*reported.mutable_data(), module.split_data);
  if (module.split_relro.size() != 0) set_range(*reported.mutable_relro(), module.split_relro);
  reported.set_huge_bytes(huge.size());
  for (const auto& [name, count] : module.counts) add_pair(*reported.mutable_counts(), name, count);
  for (const auto& [pass, reason] : module.left_out)
    add_pair(*reported.mutable_left_out(), pass, reason);
}

uint64_t shared_size(Range one, Range other) {
  return one.overlaps(other) ? std::min(one.end, other.end) - std::max(one.start, other.start) : 0;
}

}  // namespace

std::string report_image(const Program& program, const Image& image, const Layout& layout) {
  control::ImageReport report;
  control::AddressMap& map = *report.mutable_map();
  map.set_executable(program.executable);
  report.set_why_kernel_executes(image.why_kernel_executes);
  report.set_fixups(image.fixups.size());
  std::map<const ImageModule*, Range> huge;
  for (const PlannedMapping& mapping : layout.mappings) {
    if (mapping.backing != Backing::copy) describe(mapping, *map.add_mappings());
    if (mapping.backing == Backing::huge_code) huge[mapping.module] = mapping.content;
  }
  for (const ImageModule& module : image.modules)
    if (module.span.overlaps(huge[nullptr])) huge[&module] = module.span;
  uint64_t code_bytes = 0;
  uint64_t huge_code_bytes = 0;
  for (const ImageModule& module : image.modules) {
    describe(module, huge[&module], *map.add_modules());
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf)) {
      if ((segment.p_flags & PF_X) == 0) continue;
      const Range code = moved(pages_of(segment), module.base);
      code_bytes += code.size();
      huge_code_bytes += shared_size(code, huge[&module]);
    }
  }
  report.set_code_bytes(code_bytes);
  report.set_huge_code_bytes(huge_code_bytes);
  assign_all(*report.mutable_passes(), passes_in_use(image));
  return report.SerializeAsString();
}

}  // namespace omos

// The hugepages pass. A large program takes a page fault for every few pages of code that it
// touches, and then misses the TLB on them. One 2 MiB page needs one fault and one TLB entry. It
// must be aligned and have one protection, so the pass pads a module's block before it is placed,
// and later maps all that lies in front of the data as one run of huge pages.
#include "server/passes/hugepages.h"

#include <algorithm>

#include "server/passes/fragile_modules.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

bool has_much_code(const PlannedBlock& planned) {
  const ModuleFile& file = *planned.module->file;
  const auto is_leading_code = [&](const Elf64_Phdr& segment) {
    return (segment.p_flags & PF_X) != 0 &&
           segment.p_vaddr - file.span.start.value < planned.block.data_offset;
  };
  return read_only_size(file) >= least_huge_code &&
         std::ranges::any_of(loaded_segments(*file.elf), is_leading_code);
}

// A huge page holds several segments, which is what "no-concatenate" forbids.
bool allows_huge_pages(const PlannedModule& module) {
  return module.passes.has(Pass::hugepages) && module.passes.has(Pass::concatenate);
}

bool wants_huge_pages(const Plan& plan, const PlannedBlock& planned) {
  if (planned.module != nullptr)
    return allows_huge_pages(*planned.module) && has_much_code(planned);
  return plan.split.code_size >= least_huge_code &&
         std::ranges::all_of(plan.modules, [](const PlannedModule& module) {
           return !module.split_offset || allows_huge_pages(module);
         });
}

// Empty unless padding might make mlockall exceed its limit. A larger program exceeds the usual
// limits anyway, and one of its many libraries may import the function without ever calling it.
std::string why_nothing_is_padded(const Plan& plan) {
  constexpr uint64_t highest_usual_limit = 64 << 20;
  uint64_t size = 0;
  for (const PlannedModule& module : plan.modules) size += module.file->span.size();
  for (const PlannedModule& module : plan.modules)
    if ((size <= highest_usual_limit || module.file == plan.files.executable) &&
        may_lock_memory(*module.file->elf))
      return name_of(module.file->path) +
             " may call mlockall, which counts padding against its limit";
  return "";
}

bool has_given_address(const Block& block) {
  const auto names_address = [](const Wish& wish) { return wish.text || wish.data; };
  return block.fixed || names_address(block.constraints.preferred) ||
         names_address(block.constraints.required);
}

// Aligns the block so that a huge page ends `offset` bytes after its start.
void end_huge_page_at(uint64_t offset, Block& block) {
  block.phase = align_down(align_up(offset, huge_page_size) - offset, block.alignment);
  block.alignment = std::max(block.alignment, huge_page_size);
}

}  // namespace

void use_huge_pages(const PlacementStage& stage) {
  const std::string common_obstacle = why_nothing_is_padded(stage.plan);
  for (PlannedBlock& planned : stage.plan.blocks) {
    Block& block = planned.block;
    if (planned.module != nullptr && planned.module->file == stage.plan.files.interpreter) {
      if (planned.module->passes.has(Pass::preinit) && common_obstacle.empty() &&
          !has_given_address(block))
        end_huge_page_at(block.size, block);  // for map_early_heap
      continue;
    }
    const bool is_large = wants_huge_pages(stage.plan, planned);
    planned.wants_huge_pages = is_large;
    for (PlannedModule& module : stage.plan.modules) {
      const bool is_in_block =
          planned.module != nullptr ? planned.module == &module : module.split_offset.has_value();
      const std::string& obstacle =
          common_obstacle.empty() ? module.why_mapped_from_file : common_obstacle;
      if (!is_in_block || !is_large || obstacle.empty()) continue;
      module.leave_out(Pass::hugepages, obstacle);
      planned.wants_huge_pages = false;
    }
    if (!planned.wants_huge_pages || has_given_address(block)) continue;
    end_huge_page_at(block.data_offset, block);
    block.before = block.phase;  // the padding, back to the start of the first huge page
  }
}

PlannedMapping huge_code_mapping(const ImageModule& module) {
  const Range pages = module.huge_code;
  const Range content{std::max(pages.start, module.span.start), pages.end};
  return {pages, PROT_READ | PROT_EXEC, Backing::huge_code, &module, content};
}

void use_huge_pages(const RegionsStage& stage) {
  for (const ImageModule& module : stage.capture.image.modules)
    if (module.huge_code.size() != 0) stage.layout.replace(huge_code_mapping(module));
  // The code of the split libraries is one mapping already, which only gains its padding.
  const PlannedBlock* split = stage.plan.split_block();
  if (split == nullptr || split->huge_code.size() == 0) return;
  for (PlannedMapping& mapping : stage.layout.mappings) {
    if (mapping.module != nullptr || (mapping.protection & PROT_EXEC) == 0) continue;
    mapping.range = split->huge_code;
    mapping.backing = Backing::huge_code;
  }
}

}  // namespace omos

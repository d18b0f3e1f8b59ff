// Turns modules into the placer's blocks.
#include "server/pipeline/placement.h"

#include <algorithm>

#include "base/digest.h"

namespace omos {
namespace {

// Calls into more libraries than the first-level TLB has entries take Zen a quarter less time at
// this spacing than back to back.
constexpr uint64_t small_library_spacing = 32 << 10;

// The whole huge pages between the start of a block's padding and its data.
Range huge_pages_of(const Block& block, Address start) {
  uint64_t first = align_down(start.value, huge_page_size);
  if (start.value - first > block.before) first += huge_page_size;
  const uint64_t last = align_down(start.value + block.data_offset, huge_page_size);
  return {{first}, {std::max(first, last)}};
}

// libc's hooks lie beside ld.so, and must be within reach of a direct jump.
void stay_near_libc(const std::vector<PlannedBlock>& blocks, Block& interpreter) {
  Wish& own = interpreter.constraints.preferred;
  for (const PlannedBlock& planned : blocks) {
    const Block& block = planned.block;
    if (!name_of(block.name).starts_with("libc.so") || own.text || own.data) continue;
    for (const Wish& wish : {block.constraints.preferred, block.constraints.required}) {
      own.avoid.insert(own.avoid.end(), wish.avoid.begin(), wish.avoid.end());
      if (const std::optional<Address> start = wish.text ? wish.text : wish.data)
        own.text = Address{align_up(start->value + block.size + interpreter.before, page_size)};
    }
  }
}

Block block_for(const Program& program, const ModuleFile& file, const LoadedFiles& files) {
  Block block{.name = file.real_path,
              .size = file.span.size(),
              .alignment = file.alignment,
              .data_offset = first_writable_page(*file.elf, {}, file.span) - file.span.start,
              .shared = &file != files.executable};
  if (file.elf->header().e_type == ET_EXEC) block.fixed = file.span.start;
  if (const auto wishes = program.constraints.find(block.name); wishes != program.constraints.end())
    block.constraints = wishes->second;
  else if (block.shared && block.size <= small_library_spacing)
    block.alignment = std::max(block.alignment, small_library_spacing);
  if (&file == files.interpreter) {
    block.before = patch_code_size;
    block.after = patch_data_size + files.heap_size;
  }
  return block;
}

}  // namespace

void make_blocks(const Program& program, Plan& plan) {
  plan.blocks.clear();
  std::string split_paths;
  for (const PlannedModule& module : plan.modules) {
    if (module.split_offset)
      split_paths += module.file->real_path + '\0';
    else
      plan.blocks.push_back({block_for(program, *module.file, plan.files), &module});
  }
  // By this name, images with the same split libraries have them at the same address.
  if (!split_paths.empty())
    plan.blocks.push_back({{.name = "split libraries " + digest_of(split_paths),
                            .size = plan.split.size,
                            .data_offset = plan.split.code_size}});
}

Bases place_blocks(Plan& plan, const std::string& state_file) {
  std::vector<Block> blocks;
  for (const PlannedBlock& planned : plan.blocks) {
    blocks.push_back(planned.block);
    if (planned.module != nullptr && planned.module->file == plan.files.interpreter)
      stay_near_libc(plan.blocks, blocks.back());
  }
  const std::vector<Address> starts = choose_starts(blocks, state_file);

  Bases bases;
  for (size_t index = 0; index < starts.size(); ++index) {
    PlannedBlock& planned = plan.blocks[index];
    planned.start = starts[index];
    if (planned.wants_huge_pages) planned.huge_code = huge_pages_of(planned.block, planned.start);
    if (planned.module != nullptr)
      bases[planned.module->file] = planned.start - planned.module->file->span.start.value;
  }
  for (const PlannedModule& module : plan.modules)
    if (module.split_offset) bases[module.file] = plan.split_block()->start + *module.split_offset;
  return bases;
}

}  // namespace omos

// Turns modules into the placer's blocks.
#include "server/pipeline/placement.h"

#include <algorithm>

#include "base/digest.h"
#include "server/place/placer.h"

namespace omos {
namespace {

// The distance from a module's first page to its first writable one.
uint64_t data_offset(const ModuleFile& file) {
  for (const Elf64_Phdr& segment : loaded_segments(*file.elf))
    if ((segment.p_flags & PF_W) != 0) return pages_of(segment).start - file.span.start;
  return file.span.size();
}

bool wants_huge_pages(const Program& program, const ModuleFile& file) {
  const std::set<std::string> switches = switches_for(program, file.real_path);
  if (switches.contains("no-hugepages") || switches.contains("no-concatenate")) return false;
  const bool has_code =
      std::ranges::any_of(loaded_segments(*file.elf), [&](const Elf64_Phdr& segment) {
        return (segment.p_flags & PF_X) != 0 &&
               segment.p_vaddr - file.span.start.value < data_offset(file);
      });
  return has_code && read_only_size(file) >= least_huge_code;
}

// Pads the front so that the read-only part ends on a huge page.
void pad_for_huge_pages(Block& block) {
  const uint64_t shortfall = align_up(block.data_offset, huge_page_size) - block.data_offset;
  block.phase = align_down(shortfall, block.alignment);
  block.before = block.phase;
  block.alignment = std::max(block.alignment, huge_page_size);
}

// So that the heap behind ld.so, where early constructors allocate, can be a huge page.
void end_on_huge_page(Block& block) {
  block.phase = align_down(align_up(block.size, huge_page_size) - block.size, block.alignment);
  block.alignment = std::max(block.alignment, huge_page_size);
}

Range huge_pages_of(const Block& block, Address start) {
  uint64_t first = align_down(start.value, huge_page_size);
  if (start.value - first > block.before) first += huge_page_size;
  const uint64_t last = align_down(start.value + block.data_offset, huge_page_size);
  return {{first}, {std::max(first, last)}};
}

// libc's hooks lie beside ld.so, and must be within reach of a direct jump.
void follow_libc(const std::vector<Block>& blocks, Block& interpreter) {
  Wish& own = interpreter.constraints.preferred;
  for (const Block& block : blocks) {
    if (!name_of(block.name).starts_with("libc.so") || own.text || own.data) continue;
    for (const Wish& wish : {block.constraints.preferred, block.constraints.required}) {
      own.avoid.insert(own.avoid.end(), wish.avoid.begin(), wish.avoid.end());
      if (const std::optional<Address> start = wish.text ? wish.text : wish.data)
        own.text = Address{align_up(start->value + block.size + interpreter.before, page_size)};
    }
  }
}

// Images with the same split libraries have them at the same address.
Block unit_for(const Joining& joining) {
  std::string paths;
  for (const Joining::Member& member : joining.members()) paths += member.file->real_path + '\0';
  const JoinedArea area = joining.area_at({});
  Block block{.name = "split libraries " + digest_of(paths),
              .size = area.data.end.value,
              .data_offset = area.code.size()};
  if (joining.wants_huge_pages()) pad_for_huge_pages(block);
  return block;
}

void settle_joined(const Joining& joining, const Block& block, Address start,
                   Placement& placement) {
  placement.joined = joining.area_at(start);
  if (joining.wants_huge_pages()) placement.joined_huge_code = huge_pages_of(block, start);
  for (const Joining::Member& member : joining.members())
    placement.bases[member.file] = start + member.code_offset;
}

}  // namespace

Placement place_modules(const Program& program, const Survey& survey, const ModuleFile* interpreter,
                        const Joining& joining, const std::string& state_file) {
  std::vector<const ModuleFile*> whole = survey.modules;
  for (const Joining::Member& member : joining.members()) std::erase(whole, member.file);
  std::vector<Block> blocks;
  std::vector<bool> huge;
  for (const ModuleFile* file : whole) {
    Block block{.name = file->real_path,
                .size = file->span.size(),
                .alignment = file->alignment,
                .data_offset = data_offset(*file),
                .shared = !blocks.empty()};
    if (file->elf->header().e_type == ET_EXEC) block.fixed = file->span.start;
    if (const auto wishes = program.constraints.find(block.name);
        wishes != program.constraints.end())
      block.constraints = wishes->second;
    const auto names_address = [](const Wish& wish) { return wish.text || wish.data; };
    const bool is_pinned = block.fixed || names_address(block.constraints.preferred) ||
                           names_address(block.constraints.required);
    huge.push_back(file != interpreter && wants_huge_pages(program, *file));
    if (huge.back() && !is_pinned) pad_for_huge_pages(block);
    if (file == interpreter) {
      block.before = annex_code_size;
      block.after = annex_data_size + survey.heap_size;
      if (!is_pinned && switches_for(program, block.name).contains("preinit"))
        end_on_huge_page(block);
    }
    blocks.push_back(std::move(block));
  }

  if (const auto found = std::ranges::find(whole, interpreter); found != whole.end())
    follow_libc(blocks, blocks[found - whole.begin()]);
  if (!joining.members().empty()) blocks.push_back(unit_for(joining));

  const std::vector<Address> starts = place_units(blocks, state_file);
  Placement placement;
  if (!joining.members().empty()) settle_joined(joining, blocks.back(), starts.back(), placement);
  for (size_t index = 0; index < whole.size(); ++index) {
    const ModuleFile* file = whole[index];
    placement.bases[file] = starts[index] - file->span.start.value;
    if (const Range pages = huge_pages_of(blocks[index], starts[index]);
        huge[index] && pages.size() != 0)
      placement.huge_code[file->real_path] = pages;
  }
  return placement;
}

}  // namespace omos

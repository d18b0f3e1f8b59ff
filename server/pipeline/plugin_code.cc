// A plugin has its place in the user's window like any library, and so lies within reach of the
// image, and slides with it.
#include "server/pipeline/plugin_code.h"

#include <algorithm>

#include "cache/derived.h"
#include "proto/slide.h"
#include "server/capture/segments.h"
#include "server/passes/direct_calls/direct_calls.h"
#include "server/passes/dlopen/undo_table.h"
#include "server/passes/hugepages.h"
#include "server/passes/stages.h"
#include "server/pipeline/placement.h"
#include "server/pipeline/regions.h"

namespace omos {
namespace {

constexpr size_t max_code_regions = 200;

// The pages of its one executable segment; empty if it has another shape.
Range code_pages(const ModuleFile& file) {
  Range found;
  Address end;
  for (const Elf64_Phdr& segment : loaded_segments(*file.elf)) {
    if (pages_of(segment).start < std::exchange(end, pages_of(segment).end)) return {};
    if ((segment.p_flags & PF_X) == 0) continue;
    if (found.size() != 0 || segment.p_flags != (PF_R | PF_X)) return {};
    found = pages_of(segment);
  }
  return found;
}

bool can_move_with_image(const ModuleFile& file) {
  return file.span.start == Address{} && file.alignment <= launch::least_slide_step;
}

void load_read_only_part(const ModuleFile& file, const ImageModule& module, Image& image) {
  image.add_memory(module.span);
  for (const Elf64_Phdr& segment : loaded_segments(*file.elf))
    if ((segment.p_flags & PF_W) == 0) copy_segment({&file, module.base}, segment, image);
}

}  // namespace

bool has_one_read_only_part(const ModuleFile& file) {
  const std::vector<Elf64_Phdr> segments = loaded_segments(*file.elf);
  Address end = file.span.start;
  bool has_met_data = false;
  for (const Elf64_Phdr& segment : segments) {
    const bool is_data = (segment.p_flags & PF_W) != 0;
    // After a gap, ld.so takes all access away from the segments in between.
    if (pages_of(segment).start != end ||
        (!is_data &&
         (has_met_data || segment.p_filesz != segment.p_memsz ||
          segment.p_vaddr - segment.p_offset != segments[0].p_vaddr - segments[0].p_offset)))
      return false;
    has_met_data |= is_data;
    end = {align_up(segment.p_vaddr + segment.p_filesz, page_size)};
  }
  return (segments[0].p_flags & PF_W) == 0;
}

PluginCoder::PluginCoder(const records::PluginHost& host,
                         const std::vector<const ModuleFile*>& plugins,
                         const std::set<const ModuleFile*>& readers, std::string why_slots_stay,
                         const BuildRequest& request, ModuleFiles& files)
    : request_(request),
      files_(files),
      why_slots_stay_(std::move(why_slots_stay)),
      readers_(readers) {
  for (const std::string& kind : host.switches()) program_.specializations.push_back({kind});
  LoadedFiles placed;
  std::ranges::copy_if(plugins, std::back_inserter(placed.libraries), [&](const ModuleFile* file) {
    return can_move_with_image(*file) &&
           (why_slots_stay_.empty() || read_only_size(*file) >= least_huge_code);
  });
  Plan& plan = plan_.emplace(program_, placed);
  if (plan.modules.empty()) return;
  for (PlannedModule& module : plan.modules)
    if (readers.contains(module.file))
      module.why_mapped_from_file = "it, or the program, reads /proc/self/maps";
  make_blocks(program_, plan);
  use_huge_pages(PlacementStage{plan});
  for (const records::PluginHost::Span& taken : host.occupied())
    plan.blocks.push_back({{.name = "the image",
                            .size = taken.end() - taken.start(),
                            .fixed = Address{taken.start()},
                            .shared = false}});
  bases_ = place_blocks(plan, placement_file(request.state_folder));
}

Address PluginCoder::base_of(const ModuleFile& file) const {
  const auto found = bases_.find(&file);
  return found != bases_.end() ? found->second : Address{};
}

bool PluginCoder::concatenates(const ModuleFile& file) const {
  return passes_for(program_, file.real_path).has(Pass::concatenate) && !readers_.contains(&file) &&
         code_pages(file).size() != 0 && has_one_read_only_part(file);
}

ImageModule PluginCoder::module_for(const ModuleFile& file) const {
  const Address base = base_of(file);
  ImageModule module{file.path, file.real_path, file.elf, base, moved(file.span, base)};
  const Range code = moved(code_pages(file), base);
  if (!why_slots_stay_.empty()) module.leave_out(Pass::direct_calls, why_slots_stay_);
  for (const PlannedBlock& block : plan_->blocks) {
    if (block.module == nullptr || block.module->file != &file) continue;
    module.left_out.insert(block.module->left_out.begin(), block.module->left_out.end());
    if (block.huge_code.start <= code.start && code.end <= block.huge_code.end)
      module.huge_code = block.huge_code;
  }
  const char* obstacle = nullptr;
  if (bytes_ + std::max(module.huge_code.size(), code.size()) > max_bytes_ ||
      regions_.size() > max_code_regions)
    obstacle = "the set is at its limit of code";
  else if (code.size() == 0 || !can_move_with_image(file))
    obstacle = "its segments are laid out unusually";
  if (obstacle != nullptr && !module.is_left_out(Pass::direct_calls))
    module.leave_out(Pass::direct_calls, obstacle);
  if (obstacle != nullptr && std::exchange(module.huge_code, {}).size() != 0)
    module.leave_out(Pass::hugepages, obstacle);
  return module;
}

uint32_t PluginCoder::number_of(BuiltRegion region) {
  const size_t index =
      std::ranges::find(regions_, region.digest, &BuiltRegion::digest) - regions_.begin();
  if (index == regions_.size()) regions_.push_back(std::move(region));
  return index + 1;
}

std::vector<PluginCode> PluginCoder::make_code(const std::vector<Subject>& subjects,
                                               const std::vector<ScopeModule>& scope,
                                               const std::vector<const ModuleFile*>& files) {
  std::vector<PluginCode> codes(subjects.size());
  if (subjects.empty()) return codes;
  Image image;
  image.derived_folder = cache::DerivedFiles::folder_in(request_.state_folder);
  // The passes take the first module for the executable, and need only that it lies nowhere.
  image.modules.push_back({.elf = subjects[0].file->elf});
  image.modules[0].leave_out(Pass::direct_calls, "");
  size_t huge_regions = 0;
  for (size_t index = 0; index < subjects.size(); ++index) {
    const auto [file, words] = subjects[index];
    ImageModule& module = image.modules.emplace_back(module_for(*file));
    if (module.huge_code.size() != 0 && regions_.size() + ++huge_regions > max_code_regions)
      module.huge_code = {};
    if (module.is_left_out(Pass::direct_calls) && module.huge_code.size() == 0) continue;
    bytes_ += std::max(module.huge_code.size(), code_pages(*file).size());
    load_read_only_part(*file, module, image);
    for (const auto& [slot, target] : words->settled_slots) {
      const auto [provider, offset] = target;
      const ModuleFile* plugin = files[provider];
      const Address base =
          plugin != nullptr ? base_of(*plugin) : Address{scope[provider].host->base()};
      if (plugin != nullptr && base == Address{}) continue;
      image.set_word(module.base + slot, (base + offset).value);
      if (plugin != nullptr && plugin != file) codes[index].called.insert(provider);
    }
  }
  make_calls_direct(image);

  Layout layout;
  for (size_t index = 0; index < subjects.size(); ++index) {
    const ImageModule& module = image.modules[index + 1];
    const Range code = moved(code_pages(*subjects[index].file), module.base);
    if (module.huge_code.size() != 0)
      layout.mappings.push_back(huge_code_mapping(module));
    else if (!module.direct_calls.empty())
      layout.mappings.push_back({code, PROT_READ | PROT_EXEC, Backing::code, &module, code});
    codes[index].counts = module.counts;
    codes[index].left_out = module.left_out;
    if (module.direct_calls.empty())
      codes[index].called.clear();
    else
      codes[index].undo = undo_table(image, module, files_.note(InputKind::content, module.path));
  }
  const std::string folder = fmt::format("{}/opening-{}", request_.output_folder, ++openings_);
  make_folders(folder);
  const std::vector<BuiltRegion> written = write_regions(image, layout, {}, folder);
  for (const PlannedMapping& mapping : layout.mappings)
    codes[mapping.module - &image.modules[1]].planned = {
        mapping.range.start - mapping.module->base,  mapping.range.size(),
        mapping.content.start - mapping.range.start, mapping.offset,
        number_of(written[mapping.region]),          mapping.is_huge()};
  return codes;
}

}  // namespace omos

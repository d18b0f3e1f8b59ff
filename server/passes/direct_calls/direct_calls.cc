// The direct-calls pass. A call to another module jumps to a PLT entry, which jumps through a GOT
// slot, because the linker could not know where the function would lie. In an image that is known,
// so this pass rewrites each such branch to go straight to its function. It runs after bind, which
// fills the slots, and leaves a call alone if its target can differ between processes.
#include "server/passes/direct_calls/direct_calls.h"

#include <algorithm>
#include <unordered_map>

#include "base/parallel.h"
#include "server/arch/relocations.h"
#include "server/passes/bind/bind.h"
#include "server/passes/direct_calls/call_sites.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

// Where the calls through one slot go, or else the count that says why they stay as they are.
struct Destination {
  Address function;
  const char* obstacle = nullptr;
};

// The slots of a library's own instances of standard templates. Some programs have the same
// instance and some do not, so direct calls would give the library a version for nearly each.
// Programs leave those that libstdc++ holds to it.
std::set<uint64_t> often_overridden_slots(const ElfModule& elf) {
  std::set<uint64_t> slots;
  if (elf.soname().starts_with("libstdc++.so")) return slots;
  for (const Elf64_Rela& relocation : elf.plt_relocations()) {
    const DynamicSymbol symbol = elf.symbol(ELF64_R_SYM(relocation.r_info));
    if (symbol.binding != STB_WEAK || !symbol.is_defined()) continue;
    for (const char* prefix : {"_ZSt", "_ZNSt", "_ZNKSt", "_ZN9__gnu_cxx"})
      if (symbol.name.starts_with(prefix)) slots.insert(relocation.r_offset);
  }
  return slots;
}

using Destinations = std::unordered_map<uint64_t, Destination>;  // by slot

// Libraries that are made from one template have their functions at one offset in a page. These
// compete for a few entries of the branch predictor, and Zen then takes twice as long over a direct
// call as over one through the PLT.
void avoid_crowded_offsets(Destinations& destinations) {
  constexpr uint64_t line_size = 64;
  constexpr size_t least_crowd = 32;
  const auto line_of = [](Address function) { return function.value % page_size / line_size; };
  std::array<std::set<uint64_t>, page_size / line_size> pages;
  size_t total = 0;
  for (const auto& [slot, to] : destinations)
    if (to.obstacle == nullptr)
      total += pages[line_of(to.function)].insert(to.function.value / page_size).second ? 1 : 0;
  for (auto& [slot, to] : destinations)
    if (to.obstacle == nullptr &&
        pages[line_of(to.function)].size() >= std::max(least_crowd, total / 4))
      to.obstacle = "calls_crowded";
}

class Rewriter {
 public:
  explicit Rewriter(Image& image) : image_(image), executable_(image.executable()) {
    for (const Elf64_Rela& relocation : executable_.elf->plt_relocations())
      if (arch::relocation_kind(relocation) == arch::RelocationKind::plt_slot)
        executable_slots_.insert(relocation.r_offset);
  }

  void rewrite(ImageModule& module, const CallSites& found) {
    Destinations destinations;
    if (module.shares_code && &module != &executable_)
      for (const uint64_t slot : often_overridden_slots(*module.elf))
        destinations[slot].obstacle = "calls_overridden";
    for (const CallSite& site : found.sites)
      if (const auto [known, is_new] = destinations.try_emplace(site.slot); is_new)
        known->second = destination_of(module, site.slot);
    avoid_crowded_offsets(destinations);
    for (const CallSite& site : found.sites) {
      auto [function, obstacle] = destinations.at(site.slot);
      if (obstacle == nullptr) obstacle = redirect(module, site, function);
      if (const Address start = module.base + site.address; obstacle == nullptr)
        module.direct_calls.push_back({start, start + site.size});
      else
        ++module.counts[obstacle];
    }
    module.counts["calls_direct"] = module.direct_calls.size();
    if (found.unproven != 0) module.counts["calls_unproven"] += found.unproven;
  }

 private:
  const char* redirect(const ImageModule& module, const CallSite& site, Address function) const {
    const Address address = module.base + site.address;
    const std::span<uint8_t> code = image_.bytes(address, site.size);
    // A hook or a text relocation may have changed the code since the file was read.
    if (!std::ranges::equal(code, module.elf->bytes_at(site.address, site.size)))
      return "calls_unproven";
    return arch::redirect(code, address.value, function.value) ? nullptr : "calls_out_of_reach";
  }

  Destination destination_of(const ImageModule& module, uint64_t slot) const {
    if (image_.fixups.contains(module.base + slot)) return {.obstacle = "calls_per_process"};
    const Address function = past_executable_plt({image_.word(module.base + slot)});
    if (function == Address{} || is_still_lazy(image_, module, slot))
      return {.obstacle = "calls_lazy"};
    if (!module.shares_code || &module == &executable_) return {function};
    // Other images share this code, so it must not name what only this one has.
    if (executable_.span.contains(function)) return {.obstacle = "calls_overridden"};
    const auto holds_it = [&](const ImageModule& other) { return other.span.contains(function); };
    if (std::ranges::none_of(image_.modules, holds_it)) return {.obstacle = "calls_per_process"};
    return {function};
  }

  // Once a non-PIE executable takes a function's address, every GOT holds the executable's PLT
  // entry for it. Pointers must keep that value, but a call can skip the detour.
  Address past_executable_plt(Address function) const {
    if (!executable_.span.contains(function) || executable_.is_left_out(Pass::direct_calls))
      return function;
    const uint64_t entry = function - executable_.base;
    const Elf64_Phdr* segment = executable_.elf->segment_at(entry);
    if (segment == nullptr || entry - segment->p_vaddr >= segment->p_filesz) return function;
    const auto slot = arch::plt_entry_slot(executable_.elf->bytes_from(entry), entry);
    if (!slot || !executable_slots_.contains(*slot) || is_still_lazy(image_, executable_, *slot))
      return function;
    return {image_.word(executable_.base + *slot)};
  }

  Image& image_;
  const ImageModule& executable_;
  std::set<uint64_t> executable_slots_;
};

// The bytes of a split library or a linked program differ from image to image, so their analysis
// is not worth storing.
bool is_made_anew(const Image& image, const ImageModule& module) {
  return module.split_data.size() != 0 ||
         (&module == &image.executable() && folder_of(module.path) == image.derived_folder);
}

struct AnalysedModule {
  ImageModule* module;
  CallSites found;
};

std::vector<AnalysedModule> analyse_modules(Image& image) {
  std::vector<AnalysedModule> modules;
  for (ImageModule& module : image.modules)
    if (!module.is_left_out(Pass::direct_calls)) modules.push_back({&module});
  for_each_in_parallel(
      modules, [](const AnalysedModule& each) { return each.module->elf->bytes().size(); },
      [&](AnalysedModule& each) {
        thread_local arch::Decoder decoder;  // it gets faster with use
        each.found =
            find_call_sites(*each.module->elf,
                            is_made_anew(image, *each.module) ? "" : image.derived_folder, decoder);
      });
  return modules;
}

void leave_fragile_modules_out(Image& image) {
  const auto patcher = std::ranges::find_if(
      image.modules, [](const ImageModule& module) { return patches_got_slots(*module.elf); });
  for (ImageModule& module : image.modules) {
    if (module.is_left_out(Pass::direct_calls)) continue;
    if (!module.why_mapped_from_file.empty())
      module.leave_out(Pass::direct_calls, module.why_mapped_from_file);
    else if (patcher != image.modules.end())
      module.leave_out(Pass::direct_calls,
                       name_of(patcher->path) + " patches GOT slots at run time");
    else if (const auto reason = why_code_must_not_change(*module.elf))
      module.leave_out(Pass::direct_calls, *reason);
  }
}

}  // namespace

void make_calls_direct(Image& image) {
  leave_fragile_modules_out(image);
  Rewriter rewriter(image);
  for (const auto& [module, found] : analyse_modules(image)) rewriter.rewrite(*module, found);
}

void make_calls_direct(const ImageStage& stage) { make_calls_direct(stage.image); }

}  // namespace omos

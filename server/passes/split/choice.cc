// A library is split on one of three grounds. The blueprint asks for it, and accepts a guess at its
// references. Or its linker recorded them. Or they can be proved from the stripped file, and
// nothing in the program could tell that it was split.
#include "server/passes/split/choice.h"

#include <algorithm>

#include "base/parallel.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/split/inspectors.h"
#include "server/passes/split/split_copy.h"

namespace omos {
namespace {

// Well within the reach of a 32-bit displacement.
constexpr uint64_t largest_block = 512 << 20;
// Beyond this, the three mappings that joining saves are nothing beside the library's page faults.
constexpr uint64_t largest_joined_code = 32 << 20;

bool has_wishes(const Program& program, const ModuleFile& file) {
  const auto found = program.constraints.find(file.real_path);
  if (found == program.constraints.end()) return false;
  const auto is_set = [](const Wish& wish) {
    return wish.text || wish.data || !wish.avoid.empty();
  };
  return is_set(found->second.preferred) || is_set(found->second.required);
}

bool is_large(const PlannedModule& module) {
  return read_only_size(*module.file) >= least_huge_code;
}

bool needs(const PlannedModule& user, const PlannedModule& library) {
  return std::ranges::any_of(user.file->elf->needed(), [&](const std::string& name) {
    return name == library.file->elf->soname() || name_of(name) == name_of(library.file->path);
  });
}

// A copy's longer tables go where RELRO was. If that stays, they need padding.
bool lacks_room_beside_relro(const ChosenLibrary& library) try {
  split_copy(*library.module->file->elf, library.analysis, {.data = page_size});
  return false;
} catch (const Error& error) {
  library.module->leave_out(Pass::split, error.what());
  return true;
}

class Chooser {
 public:
  explicit Chooser(const FilesStage& stage) : stage_(stage), plan_(stage.plan) {}

  SplitChoice run() {
    // Whether a large library joins depends on the small ones.
    choose_among(Size::small);
    choose_among(Size::large);
    const bool moves_relro = chosen_.size() >= 2 && can_move_relro();
    if (chosen_.size() >= 2 && !moves_relro) std::erase_if(chosen_, lacks_room_beside_relro);
    if (chosen_.size() == 1)
      chosen_.front().module->leave_out(Pass::split, "there is no other library to join it with");
    if (chosen_.size() < 2) return {};
    std::ranges::sort(chosen_, {}, &ChosenLibrary::module);
    return {std::move(chosen_), moves_relro};
  }

 private:
  enum class Size { small, large };

  void choose_among(Size size) {
    std::vector<ChosenLibrary> candidates;
    for (PlannedModule& module : plan_.modules)
      if (is_large(module) == (size == Size::large) && is_candidate(module))
        candidates.push_back({&module});
    for_each_in_parallel(
        candidates, [](const ChosenLibrary& each) { return read_only_size(*each.module->file); },
        [&](ChosenLibrary& each) {
          each.analysis = analyse_for_split(*each.module->file->elf, stage_.derived_folder);
        });
    for (ChosenLibrary& candidate : candidates) {
      PlannedModule& module = *candidate.module;
      std::string reason = candidate.analysis.refusal;
      if (reason.empty() && !module.passes.has(Pass::split)) reason = candidate.analysis.guess;
      if (reason.empty() && taken_ + module.file->span.size() > largest_block)
        reason = "the joined libraries are too large";
      if (!reason.empty()) {
        module.leave_out(Pass::split, std::move(reason));
        continue;
      }
      taken_ += module.file->span.size();
      chosen_.push_back(std::move(candidate));
    }
  }

  // Whether it is worth analysing. If splitting was wanted and it is not, records why.
  bool is_candidate(PlannedModule& module) {
    const auto leave_whole = [](PlannedModule& whole, std::string reason) {
      whole.leave_out(Pass::split, std::move(reason));
      return false;
    };
    const bool is_asked_for = module.passes.has(Pass::split);
    if (!is_library(module))
      return is_asked_for &&
             leave_whole(module, module.file == plan_.files.executable ? "an executable stays whole"
                                                                       : "ld.so stays whole");
    // "no-direct-calls" is how a blueprint asks that a module's code stay as it is.
    if (!is_asked_for && !module.passes.has(Pass::direct_calls)) return false;
    const bool needs_proof = !is_asked_for && !has_recorded_references(*module.file->elf);
    // This reason holds for every library, so it is recorded once.
    if (needs_proof && !inspector().empty())
      return leave_whole(plan_.modules.front(),
                         "stripped libraries stay whole by default, since " + inspector());
    std::optional<std::string> reason = why_it_stays_whole(module);
    if (!reason && needs_proof) reason = why_splitting_would_show(module);
    if (!reason) reason = why_code_must_not_change(*module.file->elf);
    return !reason || leave_whole(module, std::move(*reason));
  }

  bool is_library(const PlannedModule& module) const {
    return module.file != plan_.files.executable && module.file != plan_.files.interpreter;
  }

  // The reasons that need no analysis.
  std::optional<std::string> why_it_stays_whole(const PlannedModule& library) const {
    const ModuleFile& file = *library.file;
    if (!library.passes.has(Pass::concatenate)) return "switched off by the blueprint";
    if (!library.why_mapped_from_file.empty()) return library.why_mapped_from_file;
    if (has_wishes(stage_.program, file)) return "the blueprint constrains its address";
    if (is_large(library) && !gains_by_joining(library))
      return "it is large enough for huge pages of its own";
    return std::nullopt;
  }

  // Images share a large library's code, but not if it calls into joined code. Then it has nothing
  // to lose.
  bool gains_by_joining(const PlannedModule& large) const {
    return large.passes.has(Pass::split) && read_only_size(*large.file) <= largest_joined_code &&
           std::ranges::any_of(
               chosen_, [&](const ChosenLibrary& chosen) { return needs(large, *chosen.module); });
  }

  // What in the program could tell that libraries are split; empty if nothing could.
  const std::string& inspector() {
    if (inspector_) return *inspector_;
    if (!stage_.program.plugin_passes.empty())
      return inspector_.emplace("the blueprint has passes of its own");
    for (const PlannedModule& module : plan_.modules) {
      if (module.file == plan_.files.interpreter) continue;
      if (const std::string way = how_it_could_inspect_libraries(*module.file->elf); !way.empty())
        return inspector_.emplace(fmt::format("{} {}", name_of(module.file->path), way));
    }
    return inspector_.emplace();
  }

  std::optional<std::string> why_splitting_would_show(const PlannedModule& library) const {
    const ModuleFile& file = *library.file;
    for (const char* section : {".symtab", ".debug_info", ".gnu_debuglink", ".gnu_debugdata"})
      if (file.elf->section(section) != nullptr)
        return fmt::format("it has {}, so a debugger would misplace its variables", section);
    if (const std::string name = exported_object(*file.elf); !name.empty())
      return fmt::format("it exports {}, which is no function", name);
    if (asks_to_share(stage_.program, file.real_path))
      return "the blueprint has images share its code";
    for (const PlannedModule& user : plan_.modules)
      if (is_library(user) && is_large(user) && needs(user, library))
        return fmt::format("images could no longer share {}, which calls it",
                           name_of(user.file->path));
    return std::nullopt;
  }

  // Unless the blueprint asked, nothing may be able to tell. If it did, a library that gets link
  // maps is taken to want only their names. Plugin passes find RELRO from a module's base.
  bool can_move_relro() {
    const auto is_asked_for = [](const ChosenLibrary& chosen) {
      return chosen.module->passes.has(Pass::split);
    };
    if (!std::ranges::all_of(chosen_, is_asked_for)) return inspector().empty();
    return stage_.program.plugin_passes.empty() &&
           !asks_for_link_maps(*plan_.files.executable->elf) &&
           std::ranges::none_of(plan_.modules, [](const PlannedModule& module) {
             return patches_got_slots(*module.file->elf);
           });
  }

  const FilesStage& stage_;
  Plan& plan_;
  std::vector<ChosenLibrary> chosen_;
  uint64_t taken_ = 0;  // by those
  std::optional<std::string> inspector_;
};

}  // namespace

SplitChoice choose_split_libraries(const FilesStage& stage) { return Chooser(stage).run(); }

}  // namespace omos

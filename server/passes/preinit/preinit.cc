// The proven-init and preinit passes. Libraries' constructors build the same tables in every
// process. These passes run them once, while the image is built, and keep the memory that they
// leave. They run in an interpreter, which proves that they do the same in every process.
//
// Libraries are taken in ld.so's order. By default the first that does not qualify ends the pass,
// so that nothing changes places. Under "preinit" later ones may go ahead of it, if they keep clear
// of what it can reach. A library that is left to the launch gets the reason in
// ImageModule::left_out.
#include <algorithm>

#include "base/variables.h"
#include "server/image/routines.h"
#include "server/passes/preinit/early_heap.h"
#include "server/passes/preinit/early_process.h"
#include "server/passes/preinit/initializers.h"
#include "server/passes/preinit/libc_state.h"
#include "server/passes/preinit/reach.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

using arch::disqualify;

// Shorter constructors cost a launch no more than the pages that they would add to the image.
constexpr uint64_t least_instructions = 50'000;

bool is_asked_for(const ImageModule& module) { return module.passes.has(Pass::preinit); }
bool is_wanted(const ImageModule& module) {
  return is_asked_for(module) || module.passes.has(Pass::proven_init);
}

void leave_out(ImageModule& module, const std::string& reason) {
  if (is_wanted(module))
    module.leave_out(is_asked_for(module) ? Pass::preinit : Pass::proven_init,
                     "its constructors " + reason);
}

// The loader reports a variable that an earlier image took to be unset as OMOS_SET=NAME.
std::set<std::string> names_of(const std::vector<std::string>& variables) {
  std::set<std::string> names;
  for (const std::string& entry : variables) {
    const std::string_view name = variable_name(entry);
    names.emplace(entry.starts_with("OMOS_SET=") ? std::string_view(entry).substr(name.size() + 1)
                                                 : name);
  }
  return names;
}

// For a library that "preinit" does not name: what rules it out before any code is looked at.
std::optional<std::string> why_not_by_default(const ImageStage& stage, const ImageModule& module) {
  if (!module.passes.has(Pass::proven_init)) return "are to run at launch";
  if (stage.program.changes_behaviour || !stage.program.plugin_passes.empty())
    return "may be watched by an operator";
  if (names_of(stage.variables).contains("LD_PRELOAD")) return "may be watched by a preload";
  if (stage.image.slid.size() == 0) return "would allocate at fixed addresses";
  const std::shared_ptr<const ElfModule> file = module.original_elf();
  if (file->section(".symtab") != nullptr || file->section(".debug_info") != nullptr)
    return "may be debugged, since it is not stripped";
  return std::nullopt;
}

class EarlyRun {
 public:
  explicit EarlyRun(const ImageStage& stage) : stage_(stage), image_(stage.image) {}

  void run() {
    for (ImageModule* module : initialization_order(stage_.capture)) {
      if (module == image_.libc()) continue;
      try {
        construct(*module);
      } catch (const arch::Disqualified& reason) {
        leave_out(*module, reason.what());
        left_.push_back(module);
      }
    }
    if (done_.empty()) return;
    if (kept_instructions_ >= least_instructions ||
        std::ranges::any_of(image_.modules, is_asked_for))
      return keep();
    for (const auto& [module, count] : done_) leave_out(*module, "are too short to gain from it");
  }

 private:
  void construct(ImageModule& module) {
    if (!is_asked_for(module)) {
      if (const auto reason = why_not_by_default(stage_, module)) throw arch::Disqualified(*reason);
      if (!left_.empty()) disqualify("follow those of {}", left_.front()->path);
    }
    if (module.entry_pointers == Address{}) disqualify("cannot be taken off ld.so's list");
    const std::set<const ImageModule*> needs = needs_of(image_, module);
    for (const ImageModule* earlier : left_)
      if (needs.contains(earlier)) disqualify("follow those of {}", earlier->path);
    if (!process_) process_.emplace(stage_.capture, stage_.files, names_of(stage_.variables));
    for (; guarded_count_ < left_.size(); ++guarded_count_) guard(*left_[guarded_count_]);
    std::vector<Address> functions = initializers_of(image_, module);
    try {
      call(module, functions);
    } catch (const arch::Disqualified&) {
      // A large C++ library has one for each source file. Those in front of the one that failed
      // can still run now, and the others follow at launch.
      const auto [count, instructions] = process_->progress();
      if (count == functions.size() || instructions < least_instructions) throw;
      functions.resize(count);
      call(module, functions);
      throw;
    }
  }

  void call(ImageModule& module, const std::vector<Address>& functions) {
    process_->construct(functions, is_asked_for(module));
    kept_instructions_ += process_->progress().instructions;
    done_.emplace_back(&module, functions.size());
  }

  // Later libraries must not get ahead of one that runs at launch. So they may use neither its
  // code, nor the data within its reach, nor any state of libc's that it might change.
  void guard(const ImageModule& module) {
    const auto in_use = [](const ImageModule& used) {
      return fmt::format("use {}, which is in use at launch", used.path);
    };
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
      if ((segment.p_flags & PF_X) != 0)
        process_->memory().forbid_code(moved(pages_of(segment), module.base), in_use(module));
    for (const ImageModule* used : modules_within_reach(image_, module, followed_)) {
      if (!in_use_at_launch_.insert(used).second) continue;
      for (const Range bytes : writable_bytes(*used))
        process_->memory().forbid_data(bytes, in_use(*used));
      for (const std::string& name : libc_readers_affected_by(*used->elf))
        process_->forbid_call(
            image_.libc()->address_of(name),
            fmt::format("call {}, whose state an earlier library may change at launch", name));
    }
  }

  void keep() {
    if (std::ranges::none_of(image_.modules, is_asked_for)) process_->trim_heap();
    process_->keep_in_image();
    for (const auto& [module, count] : done_) {
      module->counts["constructors_run_early"] = count;
      drop_first_initializers(image_, *module, count);
    }
  }

  const ImageStage& stage_;
  Image& image_;
  std::optional<EarlyProcess> process_;
  std::vector<std::pair<ImageModule*, size_t>> done_;  // with how many of its constructors
  uint64_t kept_instructions_ = 0;
  std::vector<const ImageModule*> left_;
  size_t guarded_count_ = 0;  // of those
  std::set<const ImageModule*> in_use_at_launch_;
  std::set<const ImageModule*> followed_;
};

void run_early(const ImageStage& stage) {
  Image& image = stage.image;
  std::vector<ImageModule*> libraries;
  for (ImageModule& module : image.modules)
    if (&module != &image.executable() && &module != image.libc() &&
        !initializers_of(image, module).empty())
      libraries.push_back(&module);
  const auto is_ruled_out = [&](const ImageModule* module) {
    return !is_asked_for(*module) && why_not_by_default(stage, *module);
  };
  try {
    if (image.libc() == nullptr) disqualify("run without libc");
    if (image.executable().elf->dynamic_value(DT_PREINIT_ARRAYSZ).value_or(0) != 0)
      disqualify("follow the executable's DT_PREINIT_ARRAY");
    if (!std::ranges::all_of(libraries, is_ruled_out)) return EarlyRun(stage).run();
    for (ImageModule* module : libraries) leave_out(*module, *why_not_by_default(stage, *module));
  } catch (const arch::Disqualified& reason) {
    for (ImageModule* module : libraries) leave_out(*module, reason.what());
  }
}

}  // namespace

// All constructors run in one process, so where any library is named, preinit takes the others too.
void run_proven_constructors(const ImageStage& stage) {
  if (std::ranges::none_of(stage.image.modules, is_asked_for)) run_early(stage);
}

void run_constructors_early(const ImageStage& stage) {
  if (std::ranges::any_of(stage.image.modules, is_asked_for)) run_early(stage);
}

void run_constructors_early(const RegionsStage& stage) {
  map_early_heap(stage.capture, stage.layout);
}

}  // namespace omos

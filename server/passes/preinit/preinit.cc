// The preinit pass. Libraries' constructors build the same tables in every process. This pass runs
// them once, while the image is built, and keeps the memory that they leave. That is right only if
// they look at nothing that belongs to one process, so they are watched.
//
// It takes the libraries in ld.so's order. Each one's constructors run in copies of both captured
// processes; the copies replace the originals if the library qualifies, and are dropped otherwise.
// A library that is left to the launch gets the reason in ImageModule::left_out.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/variables.h"
#include "server/arch/relocations.h"
#include "server/image/routines.h"
#include "server/passes/preinit/changes.h"
#include "server/passes/preinit/initializers.h"
#include "server/passes/preinit/libc_state.h"
#include "server/passes/preinit/reach.h"
#include "server/passes/preinit/trial.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

constexpr uint64_t mangled_table_size = 128 << 10;
constexpr size_t max_fixups = 1000;

bool is_wanted(const ImageModule& module) { return module.passes.has(Pass::preinit); }

void leave_out(ImageModule& module, const Disqualified& reason) {
  module.leave_out(Pass::preinit, std::string("its constructors ") + reason.what());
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

class EarlyRun {
 public:
  EarlyRun(Capture& capture, ModuleFiles& files, const std::vector<std::string>& variables,
           const ImageModule& libc)
      : capture_(capture),
        image_(capture.image),
        libc_(libc),
        rules_{image_,
               files,
               capture.resume,
               capture.runs[0]->syscall_site(),
               libc.address_of("getenv"),
               names_of(variables),
               capture.heap_limit},
        heap_{capture.heap_end + mangled_table_size, capture.heap_end + mangled_table_size} {}

  void run() {
    for (size_t variant = 0; variant < 2; ++variant) {
      processes_[variant] = capture_.runs[variant]->tracee().fork(rules_.syscall_site);
      // The capture left them guarded, but ld.so and libc's own constructors read the arguments.
      protect(*processes_[variant], initial_stack(variant).arguments(), PROT_READ | PROT_WRITE);
    }
    processes_[1]
        ->move_to_another_cpu();  // so that a constructor that keeps the CPU's id is noticed
    const auto order = initialization_order(capture_, *processes_[0]->fork(rules_.syscall_site));
    for (const ImageModule& module : image_.modules) {
      for (const Range pages : writable_pages(module)) writable_.push_back(pages);
      if (module.is_interpreter) writable_.push_back({module.span.end, capture_.heap_end});
    }
    prepare_processes();
    for (ImageModule* module : order)
      if (module != &libc_) consider(*module);
    if (!done_.empty()) keep();
  }

 private:
  using Trials = std::array<Trial, 2>;

  const InitialStack& initial_stack(size_t variant) const {
    return capture_.runs[variant]->initial_stack();
  }

  Trials start_trials() {
    return {Trial(rules_, initial_stack(0), *processes_[0], heap_.end),
            Trial(rules_, initial_stack(1), *processes_[1], heap_.end)};
  }

  std::array<BeforeAndAfter, 2> compared(const Trials& trials) const {
    return {{{initial_stack(0), *processes_[0], *trials[0].process},
             {initial_stack(1), *processes_[1], *trials[1].process}}};
  }

  Changes changes_of(const Trials& trials) const {
    if (trials[0].heap_top != trials[1].heap_top) throw Disqualified("act differently in two runs");
    std::vector<Range> ranges = writable_;
    ranges.push_back({heap_.start, trials[0].heap_top});
    return explain_changes(compared(trials), ranges, ranges.back());
  }

  void adopt(Trials& trials, const Changes& changes) {
    for (const auto& [address, change] : changes) {
      changes_[address] = change;
      fixup_count_ += change.fixup ? 1 : 0;
      mangled_count_ += change.mangled ? 1 : 0;
    }
    heap_.end = trials[0].heap_top;
    for (size_t variant = 0; variant < 2; ++variant) {
      unset_variables_.merge(trials[variant].unset_variables);
      processes_[variant] = std::move(trials[variant].process);
    }
  }

  void protect(Tracee& process, Range pages, int protection) const {
    process.protect(rules_.syscall_site, pages, protection);
  }

  // ld.so's resolver would look like a reader of argc, so lazy slots are filled as in the image.
  void fill_lazy_slots(const ImageModule& module) {
    const Range relro = moved(relro_pages(*module.elf), module.base);
    for (const Elf64_Rela& relocation : module.elf->plt_relocations()) {
      const Address slot = module.base + relocation.r_offset;
      if (arch::relocation_kind(relocation) != arch::RelocationKind::plt_slot ||
          relro.contains(slot) || image_.fixups.contains(slot) ||
          module_at(image_, {image_.word(slot)}) == nullptr)
        continue;
      for (const auto& process : processes_) process->write(slot, record_text(image_.word(slot)));
    }
  }

  // libc's own constructors only store the arguments, so they run here and again at launch.
  void prepare_processes() {
    for (const ImageModule& module : image_.modules) fill_lazy_slots(module);
    Trials trials = start_trials();
    for (Trial& trial : trials)
      for (const Address function : initializers_of(image_, libc_))
        trial.call_libc(function, trial.main_arguments());
    set_by_libc_ = written_words(compared(trials), writable_);
    if (set_by_libc_.empty()) throw Disqualified("cannot be watched on this kernel");
    adopt(trials, {});

    for (size_t variant = 0; variant < 2; ++variant) {
      Tracee& process = *processes_[variant];
      process.write(initial_stack(variant).spare_page(), record_text("/"));
      for (int fd = 0; fd <= STDERR_FILENO; ++fd)  // keep the standard numbers taken
        process.inject(rules_.syscall_site, {SYS_openat,
                                             {static_cast<uint64_t>(AT_FDCWD),
                                              initial_stack(variant).spare_page().value, O_PATH}});
      protect(process, initial_stack(variant).arguments(), PROT_NONE);
      if (rules_.getenv != Address{}) process.write(rules_.getenv, arch::breakpoint_instruction);
    }
    // The first malloc draws a random key, which no library is to blame for.
    Trials first_use = start_trials();
    for (Trial& trial : first_use) {
      trial.call_libc(libc_.address_of("__libc_malloc"), {1});
      errno_ = {trial.call_libc(libc_.address_of("__errno_location"), {})};
    }
    adopt(first_use, changes_of(first_use));
  }

  void require_launch_can_follow(const Changes& changes) const {
    size_t fixups = fixup_count_;
    size_t mangled = mangled_count_;
    for (const auto& [address, change] : changes) {
      if (set_by_libc_.contains(address))
        throw Disqualified("change the arguments or the environment");
      fixups += change.fixup ? 1 : 0;
      mangled += change.mangled ? 1 : 0;
    }
    if (fixups > max_fixups || mangled * 8 > mangled_table_size)
      throw Disqualified("leave too many words to repair");
  }

  void construct(const ImageModule& module) {
    if (module.entry_pointers == Address{}) throw Disqualified("cannot be taken off ld.so's list");
    const std::set<const ImageModule*> needs = needs_of(image_, module);
    for (const ImageModule* earlier : left_)
      if (needs.contains(earlier)) throw Disqualified("follow those of " + earlier->path);
    Trials trials = start_trials();
    for (Trial& trial : trials)
      for (const Address function : initializers_of(image_, module)) trial.construct(function);
    const Changes changes = changes_of(trials);
    require_launch_can_follow(changes);
    adopt(trials, changes);
  }

  // Later libraries must not get ahead of it: its code, its data and the data within its reach now
  // fault, and so do the readers of any state of libc's that it might change.
  void leave_to_launch(const ImageModule& module) {
    left_.push_back(&module);
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
      if ((segment.p_flags & PF_X) != 0)
        for (const auto& process : processes_)
          protect(*process, moved(pages_of(segment), module.base), PROT_READ);
    for (const ImageModule* used : modules_within_reach(image_, module, followed_)) {
      if (!in_use_at_launch_.insert(used).second) continue;
      for (const auto& process : processes_)
        for (const Range pages : writable_pages(*used)) protect(*process, pages, PROT_NONE);
      for (const std::string& name : libc_readers_affected_by(*used->elf)) {
        const Address function = libc_.address_of(name);
        if (function == Address{} || !rules_.unsettled.emplace(function, name).second) continue;
        for (const auto& process : processes_)
          process->write(function, arch::breakpoint_instruction);
      }
    }
  }

  void consider(ImageModule& module) {
    if (!is_wanted(module)) return leave_to_launch(module);
    try {
      construct(module);
      done_.push_back(&module);
    } catch (const Disqualified& reason) {
      leave_out(module, reason);
      leave_to_launch(module);
    }
  }

  void keep() {
    Range& table = capture_.mangled_table = {capture_.heap_end, capture_.heap_end};
    for (const auto& [address, change] : changes_) {
      image_.set_word(address, change.value);
      image_.fixups.erase(image_.fixups.lower_bound(address),
                          image_.fixups.lower_bound(address + 8));
      if (change.fixup) image_.fixups[address] = *change.fixup;
      if (change.mangled) image_.set_word(std::exchange(table.end, table.end + 8), address.value);
    }
    std::ranges::fill(image_.bytes(errno_, sizeof(int)), 0);  // the refused brk set it
    capture_.heap_end = heap_.end;
    capture_.has_early_heap = true;
    capture_.unset_variables = unset_variables_;
    for (ImageModule* module : done_) {
      module->counts["constructors_run_early"] = initializers_of(image_, *module).size();
      for (const int64_t tag : {DT_INIT, DT_INIT_ARRAY}) drop_routines(image_, *module, tag);
    }
  }

  Capture& capture_;
  Image& image_;
  const ImageModule& libc_;
  TrialRules rules_;
  std::array<std::unique_ptr<Tracee>, 2> processes_;
  std::vector<Range> writable_;
  Range heap_;
  Address errno_;
  std::set<Address> set_by_libc_;
  Changes changes_;
  size_t fixup_count_ = 0;
  size_t mangled_count_ = 0;
  std::set<std::string> unset_variables_;
  std::vector<ImageModule*> done_;
  std::vector<const ImageModule*> left_;
  std::set<const ImageModule*> in_use_at_launch_;
  std::set<const ImageModule*> followed_;
};

}  // namespace

void run_constructors_early(const ImageStage& stage) {
  std::vector<ImageModule>& modules = stage.image.modules;
  if (std::ranges::none_of(modules, is_wanted)) return;
  const ImageModule* libc = stage.image.libc();
  try {
    if (libc == nullptr) throw Disqualified("run without libc");
    if (stage.image.executable().elf->dynamic_value(DT_PREINIT_ARRAYSZ).value_or(0) != 0)
      throw Disqualified("follow the executable's DT_PREINIT_ARRAY");
    EarlyRun(stage.capture, stage.files, stage.variables, *libc).run();
  } catch (const Disqualified& reason) {
    for (ImageModule& module : modules)
      if (is_wanted(module)) leave_out(module, reason);
  }
}

}  // namespace omos

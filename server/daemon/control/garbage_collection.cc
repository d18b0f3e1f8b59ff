// omosctl gc: drops the images whose inputs have changed, and the files that no image uses. Inputs
// are read in the background.
#include "server/daemon/control/commands.h"

namespace omos::daemon {
namespace {

constexpr size_t entries_per_batch = 64;
constexpr int64_t longest_job_ns = 86400 * 1'000'000'000LL;

// Whether this is a name that omosctl gives the blueprints it makes for --with: PROGRAM-DIGEST.omos
bool is_generated(std::string_view name) {
  constexpr std::string_view suffix = ".omos";
  constexpr size_t digits = 16;
  if (!name.ends_with(suffix)) return false;
  name.remove_suffix(suffix.size());
  const size_t dash = name.find_last_not_of("0123456789abcdef");
  return dash != std::string_view::npos && name[dash] == '-' && name.size() - dash - 1 == digits;
}

// Goes through the entries a batch at a time, so that hits are served in between.
class GarbageCollection : public std::enable_shared_from_this<GarbageCollection> {
 public:
  GarbageCollection(Daemon& daemon, Respond respond)
      : daemon_(daemon),
        respond_(std::move(respond)),
        unseen_(daemon.cache_manager.store().index().headings()) {}

  void take_batch() {
    for (batch_.clear(); !unseen_.empty() && batch_.size() < entries_per_batch;
         unseen_.pop_back()) {
      const std::string& id = unseen_.back().id;
      if (std::optional<cache::Entry> entry = daemon_.cache_manager.store().index().entry(id))
        batch_.push_back(std::move(*entry));
      else
        garbage_.insert(id);
    }
    const auto self = shared_from_this();
    daemon_.loop.in_background([self] { self->find_stale(); },
                               [self] { self->continue_or_finish(); });
  }

 private:
  void find_stale() {
    for (cache::Entry& entry : batch_) {
      if (!compare_contents(entry.dependencies).empty()) {
        garbage_.insert(entry.id);
        continue;
      }
      for (const cache::Dependency& dependency : entry.dependencies)
        if (dependency.path.starts_with(generated_))
          generated_in_use_.insert(omos::name_of(dependency.path));
    }
  }

  // Deletes the blueprints that omosctl made for --with and that no image uses. A job under
  // --follow needs its own at each exec, even after its images were evicted, so a recent one stays.
  void sweep_generated_blueprints() const {
    const Builds& builds = daemon_.provider.builds();
    if (!is_folder(generated_) || builds.running() + builds.queued() != 0) return;
    for (const std::string& name : list_folder(generated_)) {
      const std::string path = path_from(generated_, name);
      const bool may_serve_a_job = name.starts_with("follow-") &&
                                   stamp_of(path).modified_ns + longest_job_ns > wall_clock_ns();
      if (is_generated(name) && !generated_in_use_.contains(name) && !may_serve_a_job)
        ::unlink(path.c_str());
    }
    ::rmdir(generated_.c_str());
  }

  void continue_or_finish() {
    if (unseen_.empty())
      return respond_(
          [this](control::ControlReply& reply) { *reply.mutable_collection() = finish(); });
    try {
      take_batch();
    } catch (const Error&) {
      respond_([](control::ControlReply&) { throw; });
    }
  }

  control::SpaceFreed finish() {
    CacheManager& cache_manager = daemon_.cache_manager;
    return evict_and_report(cache_manager, garbage_, [&] {
      cache_manager.store().sweep();
      cache_manager.store().trim_derived(0);
      cache_manager.enforce_budgets();
      sweep_generated_blueprints();
    });
  }

  Daemon& daemon_;
  Respond respond_;
  std::vector<cache::EntryHeading> unseen_;
  std::vector<cache::Entry> batch_;
  std::set<std::string> garbage_;
  const std::string generated_ = cache::tidy_path(generated_folder(daemon_.sockets.path));
  std::set<std::string> generated_in_use_;
};

}  // namespace

void collect_garbage(Daemon& daemon, const Respond& respond) {
  std::make_shared<GarbageCollection>(daemon, respond)->take_batch();
}

}  // namespace omos::daemon

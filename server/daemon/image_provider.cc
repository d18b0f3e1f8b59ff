// From a query to a cached entry whose inputs are unchanged and whose regions are open.
#include "server/daemon/image_provider.h"

#include "base/file_systems.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

// A launch that can fall back does so rather than wait longer for large files to be hashed.
constexpr auto max_prompt_wait = std::chrono::milliseconds(80);
// After an error from the cache, a query is looked up again this often, if a remedy was applied.
constexpr int max_retries = 1;

void refuse_unless_retried(ImageQuery& query, const Error& error, bool recovered) {
  if (!recovered || ++query.retries > max_retries)
    query.refuse(Reason::cache_unusable, error.what());
}

}  // namespace

// What a QuickCheck leaves open: hashing inputs, and opening and hashing regions. run() touches
// nothing but this object, so any thread may do it.
struct ImageProvider::FullCheck {
  struct RegionToOpen {
    cache::RegionName name;
    RegionPtr shared;  // if it is open already; otherwise:
    std::string path;
    std::string seal;
    bool may_copy = false;
    cache::OpenRegion opened;
  };

  Clock::time_point began = Clock::now();
  uint64_t mount_table = mount_table_version();
  uint64_t generation = 0;
  bool compares_inputs = false;
  std::vector<cache::Dependency> dependencies;
  std::vector<RegionToOpen> regions;

  std::string changed_input;
  const RegionToOpen* damaged = nullptr;
  std::string damage;
  std::optional<Error> failure;  // that says nothing about the files

  void run(cache::RegionOpener& opener) {
    if (compares_inputs) changed_input = compare_contents(dependencies);
    if (!changed_input.empty()) return;
    for (RegionToOpen& region : regions) {
      try {
        if (!region.shared)
          region.opened = opener.open(region.path, region.name, region.seal, region.may_copy);
      } catch (const cache::DamagedRegion& error) {
        damaged = &region;
        damage = error.what();
        return;
      } catch (const Error& error) {
        failure = error;
        return;
      }
    }
  }
};

ImageProvider::ImageProvider(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                             StartWorker start_worker, std::function<bool()> may_build)
    : loop_(loop),
      config_(config),
      cache_manager_(cache_manager),
      may_build_(std::move(may_build)),
      builds_(loop, config, cache_manager, std::move(start_worker),
              [this](Build& build, BuildEnd& end) { on_build_end(build, end); }),
      relinkers_(loop, config, cache_manager,
                 {[this](const ImageQueryPtr& query) { resolve(query); },
                  [this](const LaunchSettings& launch) { catch_up(launch); }}),
      prompt_timer_(loop) {}

void ImageProvider::resolve(const ImageQueryPtr& query) {
  while (query->open()) {
    try {
      return look_up(query);
    } catch (const Error& error) {
      refuse_unless_retried(*query, error, cache_manager_.recover(error));
    }
  }
}

void ImageProvider::look_up(const ImageQueryPtr& query) {
  const bool may_relink = query->prefers_linked_file && query->builds_awaited == 0;
  if (may_relink && relinkers_.is_ahead(query->launch) && relinkers_.serve(query)) return;
  const LoadedEntryPtr loaded = cache_manager_.find(query->launch);
  if (!loaded) return need_build(query);
  if (query->takes_linked_file && loaded->entry.refusal && loaded->entry.is_relinkable) {
    query->can_have_no_image = true;
    if (may_build_() && relinkers_.serve(query)) return;
  }

  if (query->wants_prompt_answer)
    if (const std::string problem = loaded->why_too_costly(); !problem.empty())
      return query->miss(Reason::hidden_writes, problem);

  cache::QuickCheck quick_check;
  if (query->arrived > loaded->confirmed) {
    if (loaded->changed_input.empty()) quick_check = check_inputs(*loaded, *query);
    if (!quick_check.changed_input.empty()) loaded->changed_input = quick_check.changed_input;
    if (!loaded->changed_input.empty()) {
      query->changed_input = loaded->changed_input;
      // The image that replaces it inherits this time, and so is not the first to be evicted.
      if (query->wants_prompt_answer) loaded->entry.used_ns = wall_clock_ns();
      if (may_relink && loaded->entry.is_relinkable && may_build_() && relinkers_.serve(query))
        return;
      return need_build(query);
    }
  }
  if (query->needs_full_image && loaded->entry.is_quick) return need_build(query);
  if (quick_check.unsure || !loaded->regions_ready()) {
    if (const LoadedEntryPtr stand_in = stand_in_for(*loaded, *query))
      return serve(stand_in, *query);
    return start_full_check(loaded, query, quick_check);
  }
  serve(loaded, *query);
  if (loaded->entry.is_quick && query->is_launch() && query->builds_awaited == 0)
    order_upgrade(query->launch);
}

// Its regions have been unlinked, which changed their stamps. But nothing can damage them any more.
LoadedEntryPtr ImageProvider::stand_in_for(const LoadedEntry& loaded, const ImageQuery& query) {
  const auto found = stand_ins_.find(loaded.entry.id);
  if (found == stand_ins_.end() || !query.is_launch() || query.needs_full_image) return nullptr;
  return check_inputs(*found->second, query).fresh() ? found->second : nullptr;
}

cache::QuickCheck ImageProvider::check_inputs(LoadedEntry& loaded, const ImageQuery& query) {
  const uint64_t mount_table = mount_table_version();
  if (std::exchange(loaded.mount_table_of_options, mount_table) != mount_table)
    if (std::string remounted = find_remounted(loaded.entry.dependencies); !remounted.empty())
      return {std::move(remounted)};
  if (query.checks_inputs && !loaded.entry.refusal &&
      (!loaded.depends_on_mounts || mount_table == loaded.mount_table) &&
      check_quickly(loaded.inputs_to_read).fresh())
    return {};
  cache::QuickCheck quick_check = check_quickly(loaded.entry.dependencies);
  if (quick_check.fresh()) {
    loaded.confirmed = query.arrived;
    loaded.mount_table = mount_table;
  }
  return quick_check;
}

void ImageProvider::serve(const LoadedEntryPtr& loaded, ImageQuery& query) {
  if (query.is_launch() && !std::exchange(loaded->was_launched, true))
    cache_manager_.backoff().note_use({key_for(query.launch), loaded->entry.key()});
  if (loaded->entry.refusal)
    return query.answer({launch::Outcome::refused, *loaded->entry.refusal, loaded});
  try {
    if (!loaded->input_list) {
      cache_manager_.memory_cache().open_input_list(*loaded);
      cache_manager_.memory_cache().close_regions(config_.memory_budget, loaded.get());
    }
  } catch (const Error& error) {
    return query.refuse(Reason::build_failed, error.what());
  }
  query.answer({launch::Outcome::image, {}, loaded});
}

void ImageProvider::start_full_check(const LoadedEntryPtr& loaded, const ImageQueryPtr& query,
                                     const cache::QuickCheck& quick_check) {
  if (loaded->in_full_check) return await_full_check(*loaded, query);
  const auto check = std::make_shared<FullCheck>();
  check->generation = cache_manager_.generation();
  check->compares_inputs = quick_check.unsure;
  if (quick_check.unsure) check->dependencies = loaded->entry.dependencies;

  uint64_t bytes = quick_check.bytes_to_compare;
  uint64_t memory = 0;
  for (const cache::RegionName& name : loaded->entry.regions) {
    FullCheck::RegionToOpen& region =
        check->regions.emplace_back(name, cache_manager_.memory_cache().open_region(name.digest));
    if (region.shared) {
      memory += region.shared->memory_bytes;
      continue;
    }
    region.path = cache_manager_.store().region_path(name.digest);
    region.seal = cache_manager_.store().index().seal(name.digest);
    region.may_copy = name.huge && memory + name.size <= config_.memory_budget;
    if (region.may_copy) memory += name.size;
    bytes += name.size;
  }

  loaded->in_full_check = true;
  await_full_check(*loaded, query);
  const auto run = [this, check] { check->run(opener_); };
  const auto done = [this, loaded, check] {
    loaded->in_full_check = false;
    try {
      apply_full_check(loaded, *check);
    } catch (const Error& error) {
      const bool recovered = cache_manager_.recover(error);
      for (const ImageQueryPtr& waiting : loaded->awaiting_full_check)
        refuse_unless_retried(*waiting, error, recovered);
    }
    for (const ImageQueryPtr& waiting : std::exchange(loaded->awaiting_full_check, {}))
      resolve(waiting);
  };
  if (bytes > cache::max_quick_check_bytes) return loop_.in_background(run, done);
  run();
  done();
}

void ImageProvider::apply_full_check(const LoadedEntryPtr& loaded, FullCheck& check) {
  if (check.generation != cache_manager_.generation()) return;
  if (!check.changed_input.empty()) {
    loaded->changed_input = check.changed_input;
    return;
  }
  if (check.failure) throw Error(*check.failure);
  if (check.damaged != nullptr) {
    log("{}; dropping the images that use it", check.damage);
    for (const ImageQueryPtr& query : loaded->awaiting_full_check)
      query->changed_input = check.damaged->path;
    cache_manager_.memory_cache().remove({loaded->entry.id});
    cache_manager_.check();
    return cache_manager_.evict(
        cache_manager_.store().index().users_of(check.damaged->name.digest));
  }

  std::vector<RegionPtr> regions;
  std::vector<const FullCheck::RegionToOpen*> resealed;
  for (FullCheck::RegionToOpen& region : check.regions) {
    if (!region.shared) {
      if (const std::string seal = cache::seal_of(region.opened.stamp);
          std::exchange(region.seal, seal) != seal)
        resealed.push_back(&region);
      region.shared =
          cache_manager_.memory_cache().share(region.name.digest, std::move(region.opened));
    }
    regions.push_back(region.shared);
  }
  loaded->regions = std::move(regions);
  cache_manager_.memory_cache().close_regions(config_.memory_budget, loaded.get());

  bool restamped = false;
  if (check.compares_inputs) {
    restamped = check.dependencies != loaded->entry.dependencies;
    loaded->entry.dependencies = std::move(check.dependencies);
    if (!restamped || loaded->compose_reply()) {
      loaded->confirmed = check.began;
      loaded->mount_table = check.mount_table;
    } else {
      loaded->changed_input = loaded->entry.launch.file;
    }
  }
  // These only save the next daemon some hashing.
  if ((resealed.empty() && !restamped) || cache_manager_.index_is_locked()) return;
  for (const FullCheck::RegionToOpen* region : resealed)
    cache_manager_.store().index().set_seal(region->name, region->seal);
  if (restamped) cache_manager_.store().index().save_stamps(loaded->entry);
}

void ImageProvider::await_full_check(LoadedEntry& loaded, const ImageQueryPtr& query) {
  loaded.awaiting_full_check.push_back(query);
  if (!query->wants_prompt_answer) return;
  prompt_queries_.push_back(query);
  if (!prompt_timer_.pending())
    prompt_timer_.start(max_prompt_wait, [this] { answer_overdue_queries(); });
}

void ImageProvider::answer_overdue_queries() {
  for (; !prompt_queries_.empty(); prompt_queries_.pop_front()) {
    ImageQuery& query = *prompt_queries_.front();
    const Clock::duration left = query.arrived + max_prompt_wait - Clock::now();
    if (query.open() && left > Clock::duration::zero())
      return prompt_timer_.start(left, [this] { answer_overdue_queries(); });
    query.miss(Reason::busy, "the image's files are still being compared");
  }
}

}  // namespace omos::daemon

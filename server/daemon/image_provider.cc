// The provider's first half: from a query to a cached entry that is fresh and whole.
#include "server/daemon/image_provider.h"

#include "base/file_systems.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

// A launch that can fall back does so rather than wait longer for large files to be hashed.
constexpr auto examination_patience = std::chrono::milliseconds(80);

}  // namespace

// The slow checks. run() touches nothing but this object, so any thread may do it.
struct ImageProvider::Examination {
  struct Region {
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
  std::vector<Region> regions;

  std::string changed_input;
  const Region* damaged = nullptr;
  std::string damage;

  void run(cache::RegionOpener& opener) {
    if (compares_inputs) changed_input = compare_contents(dependencies);
    if (!changed_input.empty()) return;
    for (Region& region : regions) {
      try {
        if (!region.shared)
          region.opened = opener.open(region.path, region.name, region.seal, region.may_copy);
      } catch (const Error& error) {
        damaged = &region;
        damage = error.what();
        return;
      }
    }
  }
};

ImageProvider::ImageProvider(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                             std::function<bool()> may_build)
    : loop_(loop),
      config_(config),
      cache_manager_(cache_manager),
      may_build_(std::move(may_build)),
      builds_(loop, config, cache_manager,
              [this](Build& build, BuildEnd& end) { on_build_end(build, end); }),
      impatience_(loop) {}

void ImageProvider::resolve(const ImageQueryPtr& query) {
  for (int attempt = 0; query->open(); ++attempt) {
    try {
      return look_up(query);
    } catch (const Error& error) {
      cache_manager_.recover(error);
      if (attempt > 0) query->refuse(Reason::cache_unusable, error.what());
    }
  }
}

void ImageProvider::look_up(const ImageQueryPtr& query) {
  const LoadedEntryPtr loaded = cache_manager_.find(query->launch);
  if (!loaded) return need_build(query);

  if (query->impatient)
    if (const std::string problem = loaded->why_too_costly(); !problem.empty())
      return query->miss(Reason::hidden_writes, problem);

  cache::QuickCheck quick_check;
  if (query->arrived > loaded->confirmed) {
    if (loaded->changed_input.empty()) quick_check = check_inputs(*loaded, *query);
    if (!quick_check.changed_input.empty()) loaded->changed_input = quick_check.changed_input;
    if (!loaded->changed_input.empty()) {
      query->changed_input = loaded->changed_input;
      if (query->impatient) loaded->entry.used_ns = cache::wall_clock_ns();  // for its successor
      return need_build(query);
    }
  }
  if (quick_check.unsure || !loaded->regions_ready()) return examine(loaded, query, quick_check);
  serve(loaded, *query);
}

cache::QuickCheck ImageProvider::check_inputs(LoadedEntry& loaded, const ImageQuery& query) {
  const uint64_t mount_table = loaded.depends_on_mounts ? mount_table_version() : 0;
  if (query.checks_inputs && !loaded.entry.refusal &&
      (!loaded.depends_on_mounts || mount_table == loaded.mount_table) &&
      glance_at(loaded.inputs_to_read).fresh())
    return {};
  cache::QuickCheck quick_check = glance_at(loaded.entry.dependencies);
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

void ImageProvider::examine(const LoadedEntryPtr& loaded, const ImageQueryPtr& query,
                            const cache::QuickCheck& quick_check) {
  if (loaded->examining) return await_examination(*loaded, query);
  const auto examination = std::make_shared<Examination>();
  examination->generation = cache_manager_.generation();
  examination->compares_inputs = quick_check.unsure;
  if (quick_check.unsure) examination->dependencies = loaded->entry.dependencies;

  uint64_t bytes = quick_check.bytes_to_compare;
  uint64_t memory = 0;
  for (const cache::RegionName& name : loaded->entry.regions) {
    Examination::Region& region = examination->regions.emplace_back(
        name, cache_manager_.memory_cache().open_region(name.digest));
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

  loaded->examining = true;
  await_examination(*loaded, query);
  const auto run = [this, examination] { examination->run(opener_); };
  const auto done = [this, loaded, examination] {
    loaded->examining = false;
    try {
      conclude(loaded, *examination);
    } catch (const Error& error) {
      cache_manager_.recover(error);
    }
    for (const ImageQueryPtr& waiting : std::exchange(loaded->awaiting_examination, {}))
      resolve(waiting);
  };
  if (bytes > cache::max_bytes_at_a_glance) return loop_.in_background(run, done);
  run();
  done();
}

void ImageProvider::conclude(const LoadedEntryPtr& loaded, Examination& examination) {
  if (examination.generation != cache_manager_.generation()) return;
  if (!examination.changed_input.empty()) {
    loaded->changed_input = examination.changed_input;
    return;
  }
  if (examination.damaged != nullptr) {
    log("{}; dropping the images that use it", examination.damage);
    for (const ImageQueryPtr& query : loaded->awaiting_examination)
      query->changed_input = examination.damaged->path;
    cache_manager_.memory_cache().remove({loaded->entry.id});
    cache_manager_.check();
    return cache_manager_.evict(
        cache_manager_.store().index().users_of(examination.damaged->name.digest));
  }

  std::vector<RegionPtr> regions;
  std::vector<const Examination::Region*> resealed;
  for (Examination::Region& region : examination.regions) {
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
  if (examination.compares_inputs) {
    restamped = examination.dependencies != loaded->entry.dependencies;
    loaded->entry.dependencies = std::move(examination.dependencies);
    if (!restamped || loaded->compose_reply()) {
      loaded->confirmed = examination.began;
      loaded->mount_table = examination.mount_table;
    } else {
      loaded->changed_input = loaded->entry.launch.file;
    }
  }
  // These only save the next daemon some hashing.
  if ((resealed.empty() && !restamped) || cache_manager_.index_is_locked()) return;
  for (const Examination::Region* region : resealed)
    cache_manager_.store().index().set_seal(region->name, region->seal);
  if (restamped) cache_manager_.store().index().save_stamps(loaded->entry);
}

void ImageProvider::await_examination(LoadedEntry& loaded, const ImageQueryPtr& query) {
  loaded.awaiting_examination.push_back(query);
  if (!query->impatient) return;
  impatient_.push_back(query);
  if (!impatience_.pending())
    impatience_.start(examination_patience, [this] { dismiss_impatient(); });
}

void ImageProvider::dismiss_impatient() {
  for (; !impatient_.empty(); impatient_.pop_front()) {
    ImageQuery& query = *impatient_.front();
    const Clock::duration left = query.arrived + examination_patience - Clock::now();
    if (query.open() && left > Clock::duration::zero())
      return impatience_.start(left, [this] { dismiss_impatient(); });
    query.miss(Reason::busy, "the image's files are still being compared");
  }
}

}  // namespace omos::daemon

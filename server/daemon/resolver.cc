// The resolver's first half: from a ticket to a cached entry that is fresh and whole.
#include "server/daemon/resolver.h"

#include "base/file_systems.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

// A launch that can fall back does so rather than wait longer for large files to be hashed.
constexpr auto examination_patience = std::chrono::milliseconds(80);

}  // namespace

// The slow checks. run() touches nothing but this object, so any thread may do it.
struct Resolver::Examination {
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

Resolver::Resolver(EventLoop& loop, const Config& config, Keeper& keeper,
                   std::function<bool()> may_build)
    : loop_(loop),
      config_(config),
      keeper_(keeper),
      may_build_(std::move(may_build)),
      builds_(loop, config, keeper,
              [this](Build& build, BuildEnd& end) { on_build_end(build, end); }),
      impatience_(loop) {}

void Resolver::resolve(const TicketPtr& ticket) {
  for (int attempt = 0; ticket->open(); ++attempt) {
    try {
      return look_up(ticket);
    } catch (const Error& error) {
      keeper_.recover(error);
      if (attempt > 0) ticket->refuse(Reason::cache_unusable, error.what());
    }
  }
}

void Resolver::look_up(const TicketPtr& ticket) {
  const ResidentPtr resident = keeper_.find(ticket->launch);
  if (!resident) return need_build(ticket);

  if (ticket->impatient)
    if (const std::string problem = resident->why_too_costly(); !problem.empty())
      return ticket->miss(Reason::hidden_writes, problem);

  cache::Glance glance;
  if (ticket->arrived > resident->confirmed) {
    if (resident->changed_input.empty()) glance = check_inputs(*resident, *ticket);
    if (!glance.changed_input.empty()) resident->changed_input = glance.changed_input;
    if (!resident->changed_input.empty()) {
      ticket->changed_input = resident->changed_input;
      if (ticket->impatient) resident->entry.used_ns = cache::wall_clock_ns();  // for its successor
      return need_build(ticket);
    }
  }
  if (glance.unsure || !resident->regions_ready()) return examine(resident, ticket, glance);
  serve(resident, *ticket);
}

cache::Glance Resolver::check_inputs(Resident& resident, const Ticket& ticket) {
  const uint64_t mount_table = resident.depends_on_mounts ? mount_table_version() : 0;
  if (ticket.checks_inputs && !resident.entry.refusal &&
      (!resident.depends_on_mounts || mount_table == resident.mount_table) &&
      glance_at(resident.inputs_to_read).fresh())
    return {};
  cache::Glance glance = glance_at(resident.entry.dependencies);
  if (glance.fresh()) {
    resident.confirmed = ticket.arrived;
    resident.mount_table = mount_table;
  }
  return glance;
}

void Resolver::serve(const ResidentPtr& resident, Ticket& ticket) {
  if (ticket.is_launch() && !std::exchange(resident->was_launched, true))
    keeper_.backoff().note_use({key_for(ticket.launch), resident->entry.key()});
  if (resident->entry.refusal)
    return ticket.answer({launch::Outcome::refused, *resident->entry.refusal, resident});
  try {
    if (!resident->input_list) {
      keeper_.shelf().open_input_list(*resident);
      keeper_.shelf().close_regions(config_.memory_budget, resident.get());
    }
  } catch (const Error& error) {
    return ticket.refuse(Reason::build_failed, error.what());
  }
  ticket.answer({launch::Outcome::image, {}, resident});
}

void Resolver::examine(const ResidentPtr& resident, const TicketPtr& ticket,
                       const cache::Glance& glance) {
  if (resident->examining) return await_examination(*resident, ticket);
  const auto examination = std::make_shared<Examination>();
  examination->generation = keeper_.generation();
  examination->compares_inputs = glance.unsure;
  if (glance.unsure) examination->dependencies = resident->entry.dependencies;

  uint64_t bytes = glance.bytes_to_compare;
  uint64_t memory = 0;
  for (const cache::RegionName& name : resident->entry.regions) {
    Examination::Region& region =
        examination->regions.emplace_back(name, keeper_.shelf().open_region(name.digest));
    if (region.shared) {
      memory += region.shared->memory_bytes;
      continue;
    }
    region.path = keeper_.store().region_path(name.digest);
    region.seal = keeper_.store().index().seal(name.digest);
    region.may_copy = name.huge && memory + name.size <= config_.memory_budget;
    if (region.may_copy) memory += name.size;
    bytes += name.size;
  }

  resident->examining = true;
  await_examination(*resident, ticket);
  const auto run = [this, examination] { examination->run(opener_); };
  const auto done = [this, resident, examination] {
    resident->examining = false;
    try {
      conclude(resident, *examination);
    } catch (const Error& error) {
      keeper_.recover(error);
    }
    for (const TicketPtr& waiting : std::exchange(resident->awaiting_examination, {}))
      resolve(waiting);
  };
  if (bytes > cache::max_bytes_at_a_glance) return loop_.in_background(run, done);
  run();
  done();
}

void Resolver::conclude(const ResidentPtr& resident, Examination& examination) {
  if (examination.generation != keeper_.generation()) return;
  if (!examination.changed_input.empty()) {
    resident->changed_input = examination.changed_input;
    return;
  }
  if (examination.damaged != nullptr) {
    log("{}; dropping the images that use it", examination.damage);
    for (const TicketPtr& ticket : resident->awaiting_examination)
      ticket->changed_input = examination.damaged->path;
    keeper_.shelf().remove({resident->entry.id});
    keeper_.check();
    return keeper_.evict(keeper_.store().index().users_of(examination.damaged->name.digest));
  }

  std::vector<RegionPtr> regions;
  std::vector<const Examination::Region*> resealed;
  for (Examination::Region& region : examination.regions) {
    if (!region.shared) {
      if (const std::string seal = cache::seal_of(region.opened.stamp);
          std::exchange(region.seal, seal) != seal)
        resealed.push_back(&region);
      region.shared = keeper_.shelf().share(region.name.digest, std::move(region.opened));
    }
    regions.push_back(region.shared);
  }
  resident->regions = std::move(regions);
  keeper_.shelf().close_regions(config_.memory_budget, resident.get());

  bool restamped = false;
  if (examination.compares_inputs) {
    restamped = examination.dependencies != resident->entry.dependencies;
    resident->entry.dependencies = std::move(examination.dependencies);
    if (!restamped || resident->compose_reply()) {
      resident->confirmed = examination.began;
      resident->mount_table = examination.mount_table;
    } else {
      resident->changed_input = resident->entry.launch.file;
    }
  }
  // These only save the next daemon some hashing.
  if ((resealed.empty() && !restamped) || keeper_.index_is_locked()) return;
  for (const Examination::Region* region : resealed)
    keeper_.store().index().set_seal(region->name, region->seal);
  if (restamped) keeper_.store().index().save_stamps(resident->entry);
}

void Resolver::await_examination(Resident& resident, const TicketPtr& ticket) {
  resident.awaiting_examination.push_back(ticket);
  if (!ticket->impatient) return;
  impatient_.push_back(ticket);
  if (!impatience_.pending())
    impatience_.start(examination_patience, [this] { dismiss_impatient(); });
}

void Resolver::dismiss_impatient() {
  for (; !impatient_.empty(); impatient_.pop_front()) {
    Ticket& ticket = *impatient_.front();
    const Clock::duration left = ticket.arrived + examination_patience - Clock::now();
    if (ticket.open() && left > Clock::duration::zero())
      return impatience_.start(left, [this] { dismiss_impatient(); });
    ticket.miss(Reason::busy, "the image's files are still being compared");
  }
}

}  // namespace omos::daemon

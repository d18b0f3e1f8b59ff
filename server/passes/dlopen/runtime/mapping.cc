// ld.so opens a library, asks for its status, maps its whole extent, and then each further segment
// over that. The status is of the very descriptor that gets mapped, so no plan can be stale.
#include "server/passes/dlopen/runtime/mapping.h"

#include <sys/mman.h>

#include "server/passes/dlopen/runtime/daemon_calls.h"
#include "server/passes/dlopen/runtime/reused_inodes.h"

namespace omos::dlopen_hooks {
namespace {

using launch::PlannedFile;

void begin_opening(State& state) {
  const Restrictions restrictions = Restrictions::of_this_thread();
  const Sandbox sandbox = sandbox_of(restrictions);
  state.opening = {.phase = State::Opening::mapping,
                   .may_prelink = tables().prelinks && sandbox == Sandbox::as_at_start,
                   .sandbox = sandbox,
                   .restrictions = restrictions,
                   .first_file = state.open_file.id};
  if (state.opening.may_prelink) find_sets(state, state.open_file.id);
}

const PlannedFile* find_planned_file(State& state) {
  if (state.opening.phase != State::Opening::mapping) begin_opening(state);
  if (!state.opening.may_prelink || state.open_file.view.text[0] != 0) return nullptr;
  // The set that came last was asked for this opening.
  for (size_t index = state.set_count; index-- > 0;) {
    const launch::PluginPlan* plan = state.sets[index].plan;
    if (const PlannedFile* file = find_by_id(plan->files.in(plan), state.open_file.id)) return file;
  }
  return nullptr;
}

// Anywhere, if something else is there.
long map_where_planned(const MapCall& call, const PlannedFile* planned) {
  if (!planned || planned->start == 0 || (call.flags & MAP_FIXED) != 0) return call.perform();
  MapCall placed = call;
  placed.address = planned->start + slide();
  placed.flags |= MAP_FIXED_NOREPLACE;
  const long result = placed.perform();
  return result >= 0 ? result : call.perform();
}

bool concatenates(const PlannedFile* planned) {
  return planned && (planned->flags & PlannedFile::concatenates) != 0;
}

long map_extent(State& state, MapCall call) {
  State::OpenFile& file = state.open_file;
  file.awaits_mapping = false;
  file.planned = find_planned_file(state);
  if (concatenates(file.planned)) call.protection |= PROT_EXEC;
  const long start = map_where_planned(call, file.planned);
  if (start < 0) return start;
  if (!state.plugins.add({.start = static_cast<uint64_t>(start),
                          .end = start + call.size,
                          .id = file.id,
                          .file = file.planned,
                          .view = file.view})) {
    sys(SYS_munmap, start, call.size);
    return -ENOMEM;
  }
  return start;
}

long map_segment(State::OpenFile& file, const MapCall& call) {
  const bool is_data = (call.protection & PROT_WRITE) != 0;
  if (!is_data && concatenates(file.planned)) return static_cast<long>(call.address);
  if (!is_data || !file.planned || std::exchange(file.has_data, true)) return call.perform();
  // One call is cheaper than the faults.
  MapCall populated = call;
  const uint64_t written = file.planned->written_size;
  if (written >= call.size) populated.flags |= MAP_POPULATE;
  const long result = populated.perform();
  if (result >= 0 && written != 0 && written < call.size)
    sys(SYS_madvise, result, written, MADV_POPULATE_WRITE);
  return result;
}

long map_for(State& state, const MapCall& call) {
  State::OpenFile& file = state.open_file;
  // Room in which to align a library. A planned address is aligned already.
  if (file.awaits_mapping && call.protection == PROT_NONE &&
      call.flags == (MAP_PRIVATE | MAP_ANONYMOUS))
    return map_where_planned(call, find_planned_file(state));
  // ld.so passes this flag for libraries, and not for its cache.
  if ((call.flags & MAP_DENYWRITE) == 0 || call.descriptor != file.descriptor)
    return call.perform();
  return file.awaits_mapping ? map_extent(state, call) : map_segment(file, call);
}

}  // namespace

void note_status(long descriptor, struct stat& status) {
  State* const state = state_if_possible();
  if (!state) return;
  const struct stat original = std::exchange(state->disguise.original, {});
  const bool is_view = original.st_mode != 0 && state->disguise.descriptor == descriptor;
  state->open_file = {.descriptor = descriptor,
                      .id = id_of(is_view ? original : status),
                      .awaits_mapping = true,
                      .view = is_view ? state->disguise.view : ViewName{}};
  if (!is_view) return release_reused_inode(descriptor, status);
  // By these ld.so knows a library that it has loaded already.
  status.st_dev = original.st_dev;
  status.st_ino = original.st_ino;
}

long map(const MapCall& call) {
  State* const state = state_if_possible();
  // A plugin that we did not know of would pass for a module of the image.
  if (!state) return -ENOMEM;
  const long result = map_for(*state, call);
  if (result < 0) state->opening.phase = State::Opening::none;
  return result;
}

long unmap(uint64_t address, uint64_t size) {
  State* const state = variables().state;
  Plugin* const plugin = state ? state->plugins.holding(address) : nullptr;
  if (!plugin || plugin->start != address) return sys(SYS_munmap, address, size);
  const uint64_t padding = plugin->padding;
  state->plugins.remove(*plugin);
  state->opening.phase = State::Opening::none;
  return sys(SYS_munmap, address - padding, size + padding);
}

}  // namespace omos::dlopen_hooks

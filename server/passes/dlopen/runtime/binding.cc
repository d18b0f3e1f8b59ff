// At an opening's first plugin, the plan is chosen and the code is swapped. At each, its words are
// written, and ld.so is shown only the relocations that are left.
#include "server/passes/dlopen/runtime/binding.h"

#include <sys/mman.h>

#include <climits>

#include "server/passes/dlopen/runtime/daemon_calls.h"
#include "server/passes/dlopen/runtime/undo.h"

namespace omos::dlopen_hooks {
namespace {

using launch::PrelinkedModule;
using launch::Provider;
using launch::ScopeMember;

// A module with DT_SYMBOLIC has a list of itself in front of the usual two. Null for other scopes.
const ScopeList* const* two_lists_of(const ScopeList* const* scope) {
  size_t count = 0;
  while (scope[count]) ++count;
  return count == 2 ? scope : count == 3 && scope[0]->size == 1 ? scope + 1 : nullptr;
}

class Opening {
 public:
  explicit Opening(State& state) : state_(state), lists_(state.opening.lists) {}

  void look_for_patcher() {
    const auto look = [&](auto has_sign) {
      for_each_new([&](const Plugin& plugin, const link_map& map) {
        if (!state_.keeps_slots && has_sign(plugin, map)) undo_all_direct_calls(state_);
      });
    };
    look(imports_as_patcher);
    look(names_own_maps);
  }

  // In another namespace even the first module is a plugin.
  bool is_in_main_namespace() const {
    return !plugin_of(*lists_[0]->maps[0]) || !plugin_of(*lists_[1]->maps[0]);
  }

  bool follow_plan(bool is_lazy) {
    launch::ScopeKey key(lists_[0]->size, is_lazy);
    for (size_t position = 0; position < size(); ++position) key.add(member(position));
    for (const HeldSet& set : std::span(state_.sets, state_.set_count)) {
      for (const launch::PlannedOpening& planned : set.plan->openings.in(set.plan)) {
        if (planned.scope != key.value() || !covers(planned.modules.in(set.plan))) continue;
        follow(set, planned.modules.in(set.plan));
        return true;
      }
    }
    return false;
  }

  void report(bool is_lazy) const {
    const std::span<char> room = state_.free_bytes().first(launch::max_plugin_request_size);
    const size_t fixed_size = sizeof(launch::OpeningReport) + size() * sizeof(ScopeMember);
    if (fixed_size + PATH_MAX > room.size()) return;
    auto* const report = reinterpret_cast<launch::OpeningReport*>(room.data());
    *report = {{lists_[0]->size, lists_[1]->size}, is_lazy, state_.keeps_slots};
    char* end = room.data() + fixed_size;
    if (sys(SYS_getcwd, end, PATH_MAX) < 0) *end = 0;
    end += std::strlen(end) + 1;
    for (size_t position = 0; position < size(); ++position) {
      const ScopeMember each = reinterpret_cast<ScopeMember*>(report + 1)[position] =
          member(position);
      if ((each.flags & ScopeMember::in_image) != 0) continue;
      const Text path = map_at(position).l_name;
      if (end + path.size() >= room.data() + room.size()) return;
      end = append(end, path) + 1;
    }
    report_opening(state_, {room.data(), end});
  }

  void write_words(const Plugin& plugin) const {
    using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
    const uint64_t own_base = plugin.base;
    for (const Provider& provider : plugin.prelinked->providers.in(plugin.plan)) {
      const uint64_t base = base_of(provider);
      for (const launch::BoundWord word : provider.words.in(plugin.plan))
        *at<Word>(own_base + word.place) = base + int64_t{word.offset};
    }
  }

 private:
  size_t size() const { return size_t{lists_[0]->size} + lists_[1]->size; }
  const link_map& map_at(size_t position) const {
    return position < lists_[0]->size ? *lists_[0]->maps[position]
                                      : *lists_[1]->maps[position - lists_[0]->size];
  }
  Plugin* plugin_of(const link_map& map) const {
    return state_.plugins.holding(address_of(map.l_ld));
  }
  uint64_t base_of(const Provider& provider) const {
    return provider.position == Provider::none ? 0 : map_at(provider.position).l_addr;
  }

  ScopeMember member(size_t position) const {
    const link_map& map = map_at(position);
    const Plugin* const plugin = plugin_of(map);
    if (!plugin) return {map.l_addr == 0 ? 0 : map.l_addr - slide(), ScopeMember::in_image};
    return {plugin->id, (plugin->is_view() ? ScopeMember::is_view : uint64_t{0}) |
                            (plugin->is_relocated ? uint64_t{0} : ScopeMember::is_new)};
  }

  // Only in a new namespace are they in both lists.
  template <typename Visit>
  void for_each_new(Visit visit) const {
    for (size_t position = 0; position < size(); ++position)
      if (Plugin* plugin = plugin_of(map_at(position)); plugin && !plugin->is_relocated)
        visit(*plugin, map_at(position));
  }

  bool covers(std::span<const PrelinkedModule> modules) const {
    bool has_all = true;
    for_each_new([&](const Plugin& plugin, const link_map&) {
      has_all = has_all && find_by_id(modules, plugin.id);
    });
    return has_all;
  }

  bool lies_as_planned(const Plugin& plugin) const {
    for (const Provider& provider : plugin.prelinked->providers.in(plugin.plan))
      if (provider.base != 0 && base_of(provider) != provider.base + slide()) return false;
    return plugin.base == plugin.prelinked->base + slide();
  }

  void follow(const HeldSet& set, std::span<const PrelinkedModule> modules) {
    // The opening's small code is one region.
    uint32_t open_index = 0;
    long region = -1;
    for_each_new([&](Plugin& plugin, const link_map& map) {
      const PrelinkedModule& module = *find_by_id(modules, plugin.id);
      if (!module.is_prelinked) return;
      plugin.plan = set.plan;
      plugin.prelinked = &module;
      plugin.base = map.l_addr;
      // A debugger has set its breakpoints in the code that is mapped now.
      if (module.code.size == 0 || state_.opening.restrictions.is_traced ||
          (module.undo.count != 0 && state_.keeps_slots) || !lies_as_planned(plugin))
        return;
      if (std::exchange(open_index, module.code.region) != module.code.region) {
        if (region >= 0) sys(SYS_close, region);
        region = open_region(set, open_index);
      }
      if (region >= 0) swap_code(plugin, region);
    });
    if (region >= 0) sys(SYS_close, region);
  }

  // Nothing of the plugin has run yet. After a failure it keeps its own code, which is as right.
  static void swap_code(Plugin& plugin, long region) {
    const launch::PlannedCode& code = plugin.prelinked->code;
    const uint64_t start = plugin.base + code.address;
    if (code.padding != 0 && sys(SYS_mmap, start, code.padding, PROT_NONE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) < 0)
      return;
    plugin.padding = code.padding;
    if (sys(SYS_mmap, start, code.size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, region,
            code.region_offset) < 0)
      return;
    if (code.is_huge) sys(SYS_madvise, start, code.size, MADV_HUGEPAGE);
    if (plugin.prelinked->undo.count != 0)
      plugin.undo = plugin.prelinked->undo.in(plugin.plan).data();
  }

  State& state_;
  const ScopeList* const* lists_;
};

// Behind its public part, a link map points to the module's dynamic entries by tag. ld.so goes by
// these pointers, so changing them leaves the module's own entries as they are.
class EntryPointers {
 public:
  explicit EntryPointers(link_map& map)
      : first_(map.l_ld),
        end_(first_),
        pointers_(reinterpret_cast<const Elf64_Dyn**>(&map + 1), most_pointers) {
    for (; end_->d_tag != DT_NULL; ++end_) missing_ += index_of(end_->d_tag) >= 0 ? 1 : 0;
    for (const Elf64_Dyn* entry : pointers_) missing_ -= index_of(tag_of(entry)) >= 0 ? 1 : 0;
  }

  bool are_found() const { return missing_ == 0; }

  // ld.so reads these four only while it relocates, so `entries` need last no longer. DT_JMPREL
  // stays, for the slots that are still lazy.
  void show_only(std::span<const Elf64_Rela> left, Elf64_Dyn (&entries)[4]) const {
    entries[0] = {DT_RELA, {address_of(left.data())}};
    entries[1] = {DT_RELASZ, {left.size_bytes()}};
    entries[2] = {DT_RELACOUNT};
    entries[3] = {DT_PLTRELSZ};
    for (const Elf64_Dyn*& entry : pointers_)
      if (const int index = index_of(tag_of(entry)); index >= 0) entry = &entries[index];
  }

  // `tags` has a bit for each.
  void hide(uint32_t tags) const {
    for (const Elf64_Dyn*& entry : pointers_)
      if (const auto tag = static_cast<uint64_t>(tag_of(entry)); tag < 32 && (tags >> tag & 1) != 0)
        entry = nullptr;
  }

 private:
  static constexpr size_t most_pointers = 112;

  static int index_of(int64_t tag) {
    if (tag == DT_RELA || tag == DT_RELASZ) return static_cast<int>(tag - DT_RELA);
    return tag == DT_RELACOUNT ? 2 : tag == DT_PLTRELSZ ? 3 : -1;
  }
  int64_t tag_of(const Elf64_Dyn* entry) const {
    return first_ <= entry && entry < end_ ? entry->d_tag : DT_NULL;
  }

  const Elf64_Dyn* first_;
  const Elf64_Dyn* end_;
  std::span<const Elf64_Dyn*> pointers_;
  int missing_ = 0;
};

}  // namespace

void before_relocation(link_map& map, const ScopeList* const* scope, bool is_lazy) {
  State* const state = variables().state;
  Plugin* const plugin = state ? state->plugins.holding(address_of(map.l_ld)) : nullptr;
  if (!plugin || plugin->is_relocated) return;
  State::Opening& current = state->opening;
  const ScopeList* const* const lists = two_lists_of(scope);
  Opening opening(*state);
  if (lists && current.phase == State::Opening::mapping) {
    current.lists[0] = lists[0];
    current.lists[1] = lists[1];
    opening.look_for_patcher();
    if (current.may_prelink && opening.is_in_main_namespace() && !opening.follow_plan(is_lazy))
      opening.report(is_lazy);
  } else if (!current.lists[0] && !state->keeps_slots &&
             (imports_as_patcher(*plugin, map) || names_own_maps(*plugin, map))) {
    undo_all_direct_calls(*state);
  }
  current.phase = State::Opening::relocating;
  plugin->is_relocated = true;
  if (!plugin->prelinked) return;

  if (!lists || lists[0] != current.lists[0] || lists[1] != current.lists[1] ||
      (lists != scope) != (plugin->prelinked->has_own_scope != 0))
    return undo_direct_calls(*state, *plugin);
  const EntryPointers entries(map);
  if (!entries.are_found()) return;
  opening.write_words(*plugin);
  entries.hide(plugin->prelinked->idle_tags);
  entries.show_only(plugin->prelinked->left.in(plugin->plan), state->relocation_entries);
}

}  // namespace omos::dlopen_hooks

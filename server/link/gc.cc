// Removes the sections that nothing reaches.
#include <unordered_set>

#include "server/link/contents.h"
#include "server/link/passes.h"

namespace omos::linker {
namespace {

InputSection* linked_section(const InputSection& section) {
  return section.file->section_at[section.header().sh_link];
}

class SectionMarker {
 public:
  using Pending = std::vector<InputSection*>;
  explicit SectionMarker(Linker& linker) : tasks_(linker.workers) {}

  static void mark(InputSection* section, Pending& pending) {
    if (section == nullptr) return;
    const std::atomic_ref alive(section->alive);
    if (alive.load(std::memory_order_relaxed) || section->discarded || alive.exchange(true)) return;
    if (section->file != nullptr) pending.push_back(section);
  }

  // Before the first start().
  void follow(InputSection& dependent) {
    dependents_.emplace(linked_section(dependent), &dependent);
  }

  void start(Pending pending) {
    if (!pending.empty()) tasks_.add([this, list = std::move(pending)]() mutable { run(list); });
  }
  void wait() { tasks_.wait(); }

 private:
  void run(Pending& pending) {
    constexpr size_t worth_sharing = 64;
    while (!pending.empty()) {
      if (pending.size() > worth_sharing) {
        start({pending.begin() + worth_sharing / 2, pending.end()});
        pending.resize(worth_sharing / 2);
      }
      const InputSection& section = *pending.back();
      pending.pop_back();
      visit(section, pending);
    }
  }

  void visit(const InputSection& section, Pending& pending) const {
    for_each_section_kept_by(section, [&](InputSection* kept) { mark(kept, pending); });
    if (dependents_.empty()) return;
    const auto [first, last] = dependents_.equal_range(&section);
    for (auto entry = first; entry != last; ++entry) mark(entry->second, pending);
  }

  std::unordered_multimap<const InputSection*, InputSection*> dependents_;
  TaskGroup tasks_;
};

std::unordered_set<std::string_view> bounded_sections(const Linker& linker) {
  std::unordered_set<std::string_view> bounded;
  for (const Symbol* symbol : linker.boundaries)
    for (const std::string_view prefix : {"__start_", "__stop_"})
      if (symbol->name().starts_with(prefix) && linker.request.bounds_keep_sections)
        bounded.insert(symbol->name().substr(prefix.size()));
  return bounded;
}

void mark_reachable(Linker& linker) {
  const std::unordered_set<std::string_view> bounded = bounded_sections(linker);
  const auto is_root = [&](const InputSection& section) {
    if (section.always_kept) return true;
    if (section.link_order || section.stem != 0) return false;
    return section.is_note ? section.next_in_group == 0 : bounded.contains(section.name());
  };
  SectionMarker marker(linker);
  std::mutex lock;
  SectionMarker::Pending roots;
  linker.for_each_object([&](ObjectFile& file) {
    for (InputSection& section : file.sections) {
      if (!section.alive || !section.is_collectable()) continue;
      section.alive = false;
      if (!section.link_order && !is_root(section)) continue;
      const std::lock_guard guard(lock);
      if (section.link_order) marker.follow(section);
      if (is_root(section)) SectionMarker::mark(&section, roots);
    }
  });
  for (InputSection* common : linker.commons) common->alive = false;
  for (const Symbol* symbol : linker.roots) SectionMarker::mark(symbol->section, roots);
  marker.start(std::move(roots));
  linker.workers.for_each_index(linker.symbol_batches(), [&](size_t number) {
    SectionMarker::Pending exported;
    for (const Symbol* symbol : linker.symbol_batch(number))
      if (symbol->exported || (linker.request.keep_visible && !symbol->hidden()))
        SectionMarker::mark(symbol->section, exported);
    marker.start(std::move(exported));
  });
  marker.wait();
}

}  // namespace

// Objects bring code and data that the program never uses. Under --gc-sections this follows
// relocations from the entry point, the exports and the constructors, and drops every section that
// it does not reach.
void collect_garbage(Linker& linker) {
  if (linker.request.gc_sections) mark_reachable(linker);
  // A section that describes another goes with it.
  linker.for_each_object([&](ObjectFile& file) {
    if (file.has_link_order || file.has_sframe) linker.drops_used_sections = true;
    if (!file.has_link_order) return;
    for (InputSection& section : file.sections)
      if (section.link_order &&
          (linked_section(section) == nullptr || linked_section(section)->file != &file ||
           !linked_section(section)->alive))
        section.alive = false;
  });
}

}  // namespace omos::linker

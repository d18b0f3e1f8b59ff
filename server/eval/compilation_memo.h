// What compilations gave, and the state of the files that they read, kept in memory. It lasts for
// one evaluation, or for many that share one InputLog and are told of each change by forget().
#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/derivation.h"
#include "server/link/link.h"

namespace omos {

struct CompiledObject {
  std::string path;  // in the store
  FileKind kind = FileKind::object;
  std::string warnings;
  std::string coverage_notes;  // the .gcno that belongs beside its source, if there is one
};

class CompilationMemo {
 public:
  // Drops each compilation for which one of these paths was noted in the InputLog. Returns whether
  // there was one.
  bool forget(const std::vector<std::string>& changed_paths) {
    const size_t count = entries_.size();
    states_.forget(changed_paths);
    for (const size_t hash : hashes_of(changed_paths))
      std::erase_if(entries_, [&](const auto& entry) {
        return std::ranges::binary_search(entry.second.noted, hash);
      });
    return entries_.size() != count;
  }

  // Null if the compilation is not known, or its object has left the store.
  const CompiledObject* find(const std::string& key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() && exists(found->second.object.path) ? &found->second.object
                                                                        : nullptr;
  }
  void add(const std::string& key, CompiledObject object,
           const std::vector<std::string>& noted_paths) {
    entries_[key] = {std::move(object), hashes_of(noted_paths)};
  }
  bool has_coverage_notes() const {
    return std::ranges::any_of(
        entries_, [](const auto& entry) { return !entry.second.object.coverage_notes.empty(); });
  }
  cache::ReadStates& states() { return states_; }

 private:
  struct Entry {
    CompiledObject object;
    std::vector<size_t> noted;  // sorted hashes of paths; a collision only costs a look-up
  };

  static std::vector<size_t> hashes_of(const std::vector<std::string>& paths) {
    std::vector<size_t> hashes(paths.size());
    std::ranges::transform(paths, hashes.begin(), std::hash<std::string>());
    std::ranges::sort(hashes);
    return hashes;
  }

  std::unordered_map<std::string, Entry> entries_;
  cache::ReadStates states_;
};

}  // namespace omos

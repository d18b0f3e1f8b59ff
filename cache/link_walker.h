// Follows paths part by part, as the kernel does, to learn which links decide where they lead.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace omos::cache {

// Nothing if the path is absent; empty if it is no link.
std::optional<std::string> link_target(const std::string& path);

struct Walk {
  // Each part on the way, by a path that has no link before its last part, with its link_target.
  std::vector<std::pair<std::string, std::string>> steps;
  std::string real_path;  // empty where nothing is there
  // It stopped at a link such as /proc/self, which leads elsewhere in each process.
  bool enters_proc = false;
};

// For many paths at one moment: a part that they share is read once.
class LinkWalker {
 public:
  Walk walk(const std::string& path);  // `path` is absolute

 private:
  std::map<std::string, std::optional<std::string>> targets_;
};

}  // namespace omos::cache

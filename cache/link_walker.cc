// Path resolution by readlink.
#include "cache/link_walker.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/files.h"
#include "base/text.h"

namespace omos::cache {
namespace {

constexpr int max_links = 40;  // as in the kernel

bool is_in_proc(const std::string& folder) {
  struct statfs system{};
  return ::statfs(folder.c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

}  // namespace

std::optional<std::string> link_target(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
  if (size >= 0) return std::string(target.data(), size);
  return errno == EINVAL ? std::optional<std::string>("") : std::nullopt;
}

Walk LinkWalker::walk(const std::string& path) {
  Walk walk;
  std::vector<std::string> ahead;  // the next part is last
  const auto go_along = [&](const std::string& text) {
    const std::vector<std::string> parts = split(text, "/");
    ahead.insert(ahead.end(), parts.rbegin(), parts.rend());
  };
  go_along(path);
  std::string here = "/";
  for (int links = 0; !ahead.empty();) {
    const std::string part = std::move(ahead.back());
    ahead.pop_back();
    if (part == "..") here = folder_of(here);
    if (part == "." || part == "..") continue;

    const std::string next = path_from(here, part);
    const auto [known, is_new] = targets_.try_emplace(next);
    if (is_new) known->second = link_target(next);
    const std::optional<std::string>& target = known->second;
    if (!target) return walk;
    walk.enters_proc = !target->empty() && is_in_proc(here);
    if (walk.enters_proc || (!target->empty() && ++links > max_links)) return walk;
    walk.steps.emplace_back(next, *target);
    if (target->empty())
      here = next;
    else if (target->starts_with('/'))
      here.resize(1);
    go_along(*target);
  }
  walk.real_path = here;
  return walk;
}

}  // namespace omos::cache

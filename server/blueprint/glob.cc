// Walks down the folders, one component of the pattern at each level. The C library's glob() has no
// `**`, and would not tell which folders it reads.
#include "server/blueprint/glob.h"

#include <fnmatch.h>

#include <clocale>
#include <set>

#include "base/files.h"
#include "base/text.h"

namespace omos {
namespace {

constexpr std::string_view any_depth = "**";

// `?` and `[...]` take a whole UTF-8 character, whatever the process's locale.
bool matches(const std::string& component, const std::string& name) {
  static const auto utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto previous = ::uselocale(utf8);
  const bool is_match = ::fnmatch(component.c_str(), name.c_str(), FNM_PERIOD) == 0;
  ::uselocale(previous);
  return is_match;
}

bool is_link(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

class GlobWalk {
 public:
  GlobWalk(const std::string& pattern, InputLog& inputs)
      : components_(split(pattern, "/")), inputs_(inputs) {
    if (pattern.ends_with('/')) components_.emplace_back(".");  // which no file has under it
    if (!components_.empty() && components_.back() == any_depth) components_.emplace_back("*");
  }

  // Matches what lies under `path` against the components from `next` on.
  void visit(const std::string& path, size_t next) {
    const mode_t mode = inputs_.note(InputKind::presence, path).stamp.mode;
    if (next == components_.size()) {
      if (S_ISREG(mode)) files.insert(path);
      return;
    }
    // With several `**`, there are many ways to one place.
    if (!S_ISDIR(mode) || !visited_.emplace(path, next).second) return;
    const std::string& component = components_[next];
    if (component.find_first_of("*?[\\") == std::string::npos)
      return visit(component == "." ? path : path_from(path, component), next + 1);

    inputs_.note(InputKind::content, path);
    if (component == any_depth) visit(path, next + 1);
    for (const std::string& name : list_folder(path)) {
      if (component != any_depth) {
        if (matches(component, name)) visit(path_from(path, name), next + 1);
      } else if (!name.starts_with('.') && !is_link(path_from(path, name))) {  // links may loop
        visit(path_from(path, name), next);
      }
    }
  }

  std::set<std::string> files;

 private:
  std::vector<std::string> components_;
  InputLog& inputs_;
  std::set<std::pair<std::string, size_t>> visited_;
};

}  // namespace

std::vector<std::string> files_matching(const std::string& pattern, const std::string& folder,
                                        InputLog& inputs) {
  GlobWalk walk(pattern, inputs);
  walk.visit(pattern.starts_with('/') ? "/" : folder, 0);
  return {walk.files.begin(), walk.files.end()};
}

}  // namespace omos

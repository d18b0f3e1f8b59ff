// Looks names up under the namespace roots and in the file system.
#include "server/blueprint/names.h"

#include "base/files.h"
#include "server/blueprint/operators.h"

namespace omos {
namespace {

constexpr std::string_view suffix = ".omos";

void list_under(const std::string& root, const std::string& prefix, int levels_left,
                std::map<std::string, std::string>& found) {
  if (levels_left == 0 || !is_folder(root + prefix)) return;
  for (const std::string& entry : list_folder(root + prefix)) {
    const std::string name = path_from(prefix, entry);
    if (entry.ends_with(suffix))
      found.try_emplace(name.substr(0, name.size() - suffix.size()), root + name);
    else if (!entry.starts_with('.'))
      list_under(root, name, levels_left - 1, found);
  }
}

}  // namespace

bool Namespace::is_present(const std::string& path) const {
  return inputs_.note(InputKind::presence, path).stamp.present();
}

std::string Namespace::find_name(const std::string& name, const std::string& folder) const {
  if (name.empty()) return {};
  if (name.starts_with('/')) {
    for (const std::string& root : roots_)
      if (std::string path = fmt::format("{}{}{}", root, name, suffix); is_present(path))
        return path;
  }
  std::string path = path_from(folder, name);
  if (inputs_.note(InputKind::content, path).stamp.present()) return path;
  path += suffix;
  return is_present(path) ? path : "";
}

std::string Namespace::find_file(const std::string& name, const std::string& folder) const {
  if (name.starts_with('/'))
    for (const std::string& root : roots_)
      if (is_present(root + name)) return root + name;
  const std::string path = path_from(folder, name);
  return is_present(path) ? path : "";
}

std::string Namespace::find_operator(const std::string& name, const std::string& folder) const {
  if (name.find('/') != std::string::npos || name.ends_with(suffix)) return find_name(name, folder);
  std::vector<std::string> folders{folder};
  folders.insert(folders.end(), roots_.begin(), roots_.end());
  std::string underscored = name;
  for (char& c : underscored) c = c == '-' ? '_' : c;
  for (const std::string& place : folders)
    for (const std::string& spelling : {name, operator_spelling(name), underscored})
      if (std::string path = path_from(place, spelling).append(suffix); is_present(path))
        return path;
  return {};
}

std::map<std::string, std::string> Namespace::list() const {
  constexpr int max_levels = 6;  // links may form a loop
  std::map<std::string, std::string> found;
  for (const std::string& root : roots_) list_under(root, "", max_levels, found);
  return found;
}

}  // namespace omos

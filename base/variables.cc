// Reads the environment, and lists of NAME=VALUE.
#include "base/variables.h"

#include <climits>
#include <cstdlib>

#include "base/files.h"

namespace omos {

std::string variable(const std::string& name, std::string_view fallback) {
  const char* value = std::getenv(name.c_str());
  return std::string(value != nullptr ? value : fallback);
}

bool is_switched_on(const std::string& name) {
  const std::string value = variable(name);
  return !value.empty() && value != "0";
}

std::vector<std::string> own_variables() {
  std::vector<std::string> list;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    list.emplace_back(*entry);
  return list;
}

std::string_view variable_name(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::optional<std::string> value_in(const std::vector<std::string>& list, std::string_view name) {
  for (auto entry = list.rbegin(); entry != list.rend(); ++entry)
    if (entry->size() > name.size() && variable_name(*entry) == name)
      return entry->substr(name.size() + 1);
  return std::nullopt;
}

void set_in(std::vector<std::string>& list, std::string_view name, std::string_view value) {
  std::string added = fmt::format("{}={}", name, value);  // either may point into the list
  std::erase_if(
      list, [&](const std::string& entry) { return variable_name(entry) == variable_name(added); });
  list.push_back(std::move(added));
}

// Not through real_path: an upgrade may have replaced this program's file, but not its folder.
std::string installation_folder() {
  std::string path(PATH_MAX, '\0');
  const ssize_t size = ::readlink("/proc/self/exe", path.data(), path.size());
  if (size < 0) fail_errno("/proc/self/exe");
  path.resize(size);
  return folder_of(folder_of(path));
}

}  // namespace omos

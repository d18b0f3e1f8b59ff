// Collects the settings of a launch from this process, as the loader does.
#include "proto/launch_settings.h"

#include <sys/resource.h>

#include <array>
#include <climits>

#include "base/files.h"
#include "base/text.h"
#include "proto/folders.h"
#include "proto/launch.h"

namespace omos {
namespace {

bool has_name_among(std::string_view variable, const std::vector<std::string>& names) {
  for (const std::string_view name : names)
    if (variable.starts_with(name) && variable.substr(name.size()).starts_with('=')) return true;
  return false;
}

}  // namespace

LaunchSettings LaunchSettings::current(const std::string& file) {
  LaunchSettings launch;
  std::array<char, PATH_MAX> folder;
  if (::getcwd(folder.data(), folder.size()) != nullptr)
    launch.working_folder = folder.data();
  else if (!file.starts_with('/'))
    fail_errno("{}: the working folder", file);
  launch.file = path_from(launch.working_folder, file);
  const std::vector<std::string> keyed = split(launch::keyed_names, " ");
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable)
    if (has_name_among(*variable, keyed)) launch.variables.emplace_back(*variable);
  for (std::string& variable : user_root_variables())
    launch.variables.push_back(std::move(variable));
  rlimit stack{};
  ::getrlimit(RLIMIT_STACK, &stack);
  launch.stack_limit = stack.rlim_cur;
  return launch;
}

}  // namespace omos

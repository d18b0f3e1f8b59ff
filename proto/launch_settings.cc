// Collects the settings of a launch from this process, as the loader does.
#include "proto/launch_settings.h"

#include <sys/resource.h>

#include <array>
#include <climits>

#include "base/files.h"
#include "base/variables.h"
#include "proto/bare_text.h"
#include "proto/folders.h"
#include "proto/launch.h"

namespace omos {

LaunchSettings LaunchSettings::current(const std::string& file) {
  LaunchSettings launch;
  std::array<char, PATH_MAX> folder;
  if (::getcwd(folder.data(), folder.size()) != nullptr)
    launch.working_folder = folder.data();
  else if (!file.starts_with('/'))
    fail_errno("{}: the working folder", file);
  launch.file = path_from(launch.working_folder, file);
  for (const std::string& entry : own_variables())
    if (const std::string_view name = variable_name(entry);
        name != entry && bare::is_listed(name, launch::keyed_names))
      launch.variables.push_back(entry);
  for (std::string& variable : user_root_variables())
    launch.variables.push_back(std::move(variable));
  rlimit stack{};
  ::getrlimit(RLIMIT_STACK, &stack);
  launch.stack_limit = stack.rlim_cur;
  return launch;
}

}  // namespace omos

// dump: builds the image that a launch from here would get, and writes it out after each pass.
#include "server/pipeline/dump.h"

#include <cstdlib>

#include "base/json.h"
#include "proto/launch_settings.h"
#include "server/tools/reports.h"

namespace omos::tools {

ToolReport dump_image(const ToolCall& call) {
  const LaunchSettings launch = LaunchSettings::current(call.operands[0]);
  // A compiler that the build runs may find a wrapper on PATH, which would start a daemon.
  ::setenv("OMOS_DISABLE", "1", 1);
  const std::vector<std::string> paths = dump_passes(
      {launch.file, launch.working_folder, launch.variables, launch.stack_limit}, call.file(1));
  ToolReport report;
  report.json["files"] = json_list(paths);
  for (const std::string& path : paths) report.text += path + '\n';
  return report;
}

}  // namespace omos::tools

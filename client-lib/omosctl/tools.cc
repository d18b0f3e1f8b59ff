// The commands that need no daemon and that another program carries out, since omosctl links
// neither the build pipeline nor LIEF.
#include "base/files.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/programs.h"

namespace omos {
namespace {

// What is no program on PATH is left for the tool to find or to complain of.
std::string file_for_tool(const CommandCall& call, const std::string& operand) {
  const bool as_typed =
      call.blueprints().empty() && (exists(operand) || programs_on_path(operand).empty());
  return as_typed ? operand : file_of(call, operand);
}

// Adds the call's options and operands to `command`, and becomes that program.
[[noreturn]] void hand_over(const CommandCall& call, std::vector<std::string> command) {
  for (const auto& [option, values] : call.options) {
    if (option == "--with" || option == "--fastest") continue;
    command.push_back(option);
    if (!values.empty()) command.push_back(values.back());
  }
  command.emplace_back("--");
  // The second operand of these is a symbol or a folder.
  const bool has_one_file = call.command == "explain" || call.command == "dump";
  for (size_t i = 0; i < call.operands.size(); ++i)
    command.push_back(has_one_file && i > 0 ? call.operands[i]
                                            : file_for_tool(call, call.operands[i]));
  replace_process(command[0], command);
}

}  // namespace

int tool_command(const CommandCall& call) {
  hand_over(call, {installation_folder() + "/bin/omosd", "--tool",
                   call.command == "explain" ? "explain-symbol" : call.command});
}

int inspect_command(const CommandCall& call) {
  hand_over(call, {installation_folder() + "/libexec/omos/inspect"});
}

}  // namespace omos

// The linker behind GNU ld's command line, for `cc -B`.
#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>

#include <climits>
#include <cstdio>

#include "base/files.h"
#include "cache/derived.h"
#include "cache/location.h"
#include "proto/folders.h"
#include "server/ld/command_line.h"
#include "server/ld/leaving.h"

namespace omos::ld {
namespace {

// The daemon's folder of results named by content, whose clean-up then covers ours. Empty, so that
// nothing is cached, where it cannot be written or would lie in another user's, as under sudo -E.
std::string derived_folder() try {
  const std::string wanted = cache_folder();
  if (wanted.starts_with(private_temporary_folder() + '/'))
    make_own_folder(private_temporary_folder());
  make_own_folder(nearest_existing(wanted));
  return cache::DerivedFiles::folder_in(cache::claim_folder(wanted) + "/state");
} catch (const Error&) {
  return "";
}

void write_dependencies(const LdCommand& command, const LinkResult& result) {
  const auto spelled = [](const std::string& path) {
    std::string text;
    for (const char byte : path) {
      if (byte == ' ' || byte == '#' || byte == '$') text += byte == '$' ? '$' : '\\';
      text += byte;
    }
    return text;
  };
  std::string rule = spelled(command.request.output) + ":";
  std::string empty_rules;
  for (const std::string& path : result.files) {
    rule += " \\\n  " + spelled(path);
    empty_rules += fmt::format("\n{}:\n", spelled(path));
  }
  write_all(open_file(command.dependency_file, O_WRONLY | O_CREAT | O_TRUNC, 0666).get(),
            rule + "\n" + empty_rules, command.dependency_file);
}

void print(const std::string& text) { write_all(STDOUT_FILENO, text, "standard output"); }

// Returns whether they make the link fail.
bool warn(const LdCommand& command, const std::vector<std::string>& warnings) {
  if (command.warnings == Severity::none) return false;
  for (const std::string& warning : warnings)
    std::fprintf(stderr, "ld: warning: %s\n", warning.c_str());
  return command.warnings == Severity::error && !warnings.empty();
}

int run(const std::vector<std::string>& arguments) {
  std::vector<std::string> response_files;
  LdCommand command = parse_command_line(expand_response_files(arguments, response_files));
  LinkRequest& request = command.request;
  if (command.help) print(usage());
  // Build systems choose their options by the words "GNU ld", and take a number after a space for
  // its version.
  if (command.version) print("GNU ld (compatible: OMOS-" OMOS_VERSION ") 2.40\n");
  print(command.answer);
  if (warn(command, command.complaints)) fail("warnings are errors under --fatal-warnings");
  if (command.help || command.version_only) return 0;
  if (request.inputs.empty() && (command.version || !command.answer.empty())) return 0;
  if (request.inputs.empty()) fail("no input files");
  if (command.print_blueprint) {
    print(blueprint_of(command));
    return 0;
  }
  request.derived_folder = derived_folder;
  request.callers_inputs = std::move(response_files);
  request.callers_inputs.insert(request.callers_inputs.end(), command.read_files.begin(),
                                command.read_files.end());
  request.callers_outputs = {command.dependency_file};
  request.skip_cleanup = true;
  QuickExit exit(request.output);
  LinkResult result = link(request);
  std::fputs(result.compiler_messages.c_str(), stderr);
  print(result.printed);
  result.files.insert(result.files.end(), command.read_files.begin(), command.read_files.end());
  for (const std::string& note : result.notes) std::fprintf(stderr, "ld: %s\n", note.c_str());
  if (warn(command, result.warnings)) {
    if (S_ISREG(stamp_of(request.output).mode)) ::unlink(request.output.c_str());
    fail("warnings are errors under --fatal-warnings");
  }
  if (command.trace)
    for (const std::string& path : result.files) print(path + "\n");
  if (!command.dependency_file.empty()) write_dependencies(command, result);
  if (command.leaves_child) exit.leave();
  return 0;
}

}  // namespace
}  // namespace omos::ld

int main(int argc, char** argv) {
  // The heap grows in few steps, and nothing is given back before the end.
  ::mallopt(M_TOP_PAD, 16 << 20);
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, INT_MAX);
  try {
    return omos::ld::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ld: error: %s\n", error.what());
    return 1;
  }
}

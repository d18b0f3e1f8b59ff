// The command debug: gdb on a program that starts from an image, or that runs from one already.
#include <elf.h>
#include <fcntl.h>

#include <climits>
#include <cstdlib>

#include "base/files.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/run.h"
#include "client-lib/omosctl/shell.h"
#include "client-lib/omosctl/wrapper.h"

namespace omos {
namespace {

// The kernel names the loader as the process's executable, but AT_EXECFN names the program.
std::string program_of(int pid) {
  const std::string process = fmt::format("/proc/{}", pid);
  if (!exists(process)) throw Error(Status::not_found, fmt::format("no process {}", pid));
  std::string executable = process + "/exe";
  std::string link(PATH_MAX, '\0');
  if (::readlink(executable.c_str(), link.data(), link.size() - 1) < 0)
    fail_errno("{}", executable);
  if (const std::string name = name_of(link.data()); name != "omos" && name != "omos (deleted)")
    return executable;

  const std::string vector = read_file(process + "/auxv");
  for (size_t offset = 0; offset < vector.size(); offset += sizeof(Elf64_auxv_t)) {
    const auto entry = load<Elf64_auxv_t>(bytes_of(vector), offset);
    if (entry.a_type != AT_EXECFN) continue;
    std::string name(PATH_MAX, '\0');
    const Fd memory = open_file(process + "/mem", O_RDONLY);
    if (::pread(memory.get(), name.data(), name.size() - 1, static_cast<off_t>(entry.a_un.a_val)) <
        0)
      fail_errno("{}/mem", process);
    const std::string path = path_from(process + "/cwd", name.data());
    if (const auto wrapper = read_wrapper(path); wrapper && !wrapper->program.empty())
      return wrapper->program;
    if (is_elf(path)) return real_path(path);
  }
  fail("cannot tell which program process {0} runs; try: gdb PROGRAM -p {0}", pid);
}

// gdb has $SHELL run "exec WRAPPER EXECUTABLE ARG...", and expects the wrapper to exec once, which
// --trap imitates. A shell function puts our file in the executable's place.
std::string exec_wrapper_for(LoaderCall launch) {
  launch.command.resize(1);
  std::vector<std::string> loader = launch.loader_command();
  loader.insert(loader.begin() + 1, "--trap");
  std::string wrapper = "; start() { shift; exec";
  for (const std::string& word : loader) wrapper += " " + shell_quoted(word);
  return wrapper + " \"$@\"; }; start";
}

}  // namespace

int debug_command(const CommandCall& call) {
  if (call.has("--pid") != call.operands.empty())
    throw Error(Status::failed, "debug: expected either PROGRAM [ARG...] or --pid");
  if (programs_on_path("gdb").empty())
    throw Error(Status::not_found, "debug needs gdb on PATH; install it");
  const std::string gdb = find_program("gdb");
  std::vector<std::string> command{"gdb", "-q", "-iex", "set breakpoint pending on"};
  if (call.has("--batch")) command.emplace_back("-batch");
  for (const std::string& text : call.values("--ex")) command.insert(command.end(), {"-ex", text});
  if (const int pid = call.count("--pid", 0)) {
    command.insert(command.end(), {program_of(pid), "-p", std::to_string(pid)});
    replace_process(gdb, command);
  }

  const LoaderCall launch = launch_of(call);
  // It has no image. The loader executes an ordinary file, and gdb follows that.
  if (request_build(launch.file).refusal().reason() == "sanitizer") {
    const std::vector<std::string> loader = launch.loader_command();
    command.emplace_back("--args");
    command.insert(command.end(), loader.begin(), loader.end());
    replace_process(gdb, command);
  }
  const std::string shell = variable("SHELL");
  command.insert(command.end(),
                 {"-iex", "set exec-wrapper " + exec_wrapper_for(launch), "-iex",
                  shell.empty() ? "unset environment SHELL" : "set environment SHELL=" + shell,
                  "--args", request_description(launch.file).report().map().executable()});
  command.insert(command.end(), launch.command.begin() + 1, launch.command.end());
  ::setenv("SHELL", "/bin/sh", 1);
  ::setenv("OMOS_STRICT", "1", 1);
  replace_process(gdb, command);
}

}  // namespace omos

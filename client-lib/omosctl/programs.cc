// Finds programs, and tells what kind of file each is.
#include "client-lib/omosctl/programs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "base/inputs.h"
#include "base/process.h"
#include "base/text.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/wrapper.h"
#include "proto/script_line.h"

namespace omos {
namespace {

// As much as the kernel reads of a script's first line.
std::string head_of(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string head(255, '\0');
  head.resize(std::max<ssize_t>(::pread(file.get(), head.data(), head.size(), 0), 0));
  return head;
}

// A link named like a compiler that runs the first other program of that name on PATH.
bool is_link_to_compiler_cache(const std::string& path) {
  const std::string real = name_of(real_path(path));
  return real != name_of(path) &&
         (real == "ccache" || real == "sccache" || real == "distcc" || real == "icecc");
}

[[noreturn]] void not_on_path(const std::string& name) {
  for (const std::string& folder : path_folders())
    if (const std::string path = path_from(folder, name); S_ISREG(stamp_of(path).mode))
      fail_not_executable(path);
  if (S_ISREG(stamp_of(name).mode))
    throw Error(
        Status::not_found,
        fmt::format("{0}: not found on PATH; for the file here, write ./{0}", printable(name)));
  throw Error(Status::not_found, fmt::format("{}: not found on PATH", printable(name)));
}

}  // namespace

std::string absolute_path(const std::string& path) {
  std::string_view rest = path;
  while (rest.starts_with("./"))
    rest.remove_prefix(std::min(rest.find_first_not_of('/', 1), rest.size()));
  return path.starts_with('/') ? path : path_from(real_path("."), rest);
}

std::vector<std::string> path_folders() {
  const std::string path = variable("PATH", "/usr/local/bin:/usr/bin:/bin");
  std::vector<std::string> folders;
  for (size_t start = 0, end = 0; start <= path.size(); start = end + 1) {
    end = std::min(path.find(':', start), path.size());
    folders.push_back(end == start ? "." : path.substr(start, end - start));
  }
  return folders;
}

std::vector<std::string> programs_on_path(const std::string& name) {
  std::vector<std::string> found;
  for (const std::string& folder : path_folders()) {
    const std::string path = path_from(folder, name);
    if (S_ISREG(stamp_of(path).mode) && ::access(path.c_str(), X_OK) == 0)
      found.push_back(absolute_path(path));
  }
  return found;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (!exists(name)) fail_errno("{}", printable(name));
    if (!S_ISREG(stamp_of(name).mode)) fail("{}: not a regular file", printable(name));
    return absolute_path(name);
  }
  const std::vector<std::string> found = programs_on_path(name);
  if (found.empty()) not_on_path(name);
  return found.front();
}

std::string find_original(const std::string& name) {
  if (name.find('/') == std::string::npos) {
    for (const std::string& path : programs_on_path(name))
      if (!read_wrapper(path) && !is_link_to_compiler_cache(path)) return path;
  }
  std::string path = find_program(name);
  if (is_link_to_compiler_cache(path))
    fail("{} is a link to {}, which would find the wrapper again; name the compiler itself",
         printable(path), printable(real_path(path)));
  const std::optional<Wrapper> wrapper = read_wrapper(path);
  if (!wrapper) return path;
  if (wrapper->program.empty())
    fail("{} is an edited wrapper that does not end in a program's path; name the program itself",
         printable(path));
  return find_program(program_behind(path, wrapper->program));
}

std::string program_behind(const std::string& wrapper, const std::string& program) {
  struct stat status{};
  ::stat(wrapper.c_str(), &status);
  const bool is_link = name_of(real_path(wrapper)) != name_of(wrapper) || status.st_nlink > 1;
  if (!is_link || name_of(wrapper) == name_of(program)) return program;
  std::string beside = path_from(folder_of(program), name_of(wrapper));
  if (!is_same_file(beside, program))
    fail("{} is a link of another name to the wrapper of {}; name a link to that program itself",
         printable(wrapper), printable(program));
  return beside;
}

std::string find_file(const std::string& name) {
  if (S_ISREG(stamp_of(name).mode)) return absolute_path(name);
  if (name.find('/') == std::string::npos && programs_on_path(name).empty())
    throw Error(Status::not_found, printable(name) + ": no such file here, and not found on PATH");
  return find_program(name);
}

bool is_same_file(const std::string& one, const std::string& other) {
  return bare::is_same_file(one.c_str(), other.c_str());
}

void refuse_if_input(const std::string& output, const std::vector<std::string>& inputs,
                     const char* remedy) {
  for (const std::string& input : inputs)
    if (is_same_file(output, input))
      throw Error(Status::failed, fmt::format("writing {} would overwrite the input {}; {}",
                                              printable(output), printable(input), remedy));
}

void fail_not_executable(const std::string& path) {
  fail("{} is not executable; it needs 'chmod +x', and a file system without noexec",
       printable(path));
}

bool has_script_line(const std::string& path) { return head_of(path).starts_with("#!"); }

bool is_elf(const std::string& path) { return head_of(path).starts_with("\177ELF"); }

std::optional<std::vector<std::string>> interpreter_of(const std::string& path) {
  const std::string head = head_of(path);
  const ScriptLine line(head);
  if (!head.starts_with("#!") || line.interpreter.empty() || line.names_loader())
    return std::nullopt;
  bare::FileHead script;
  script.read(bare::File(path.c_str()));
  if (!script.parse_script_line())
    fail(
        "{}: the interpreter's path does not fit in the {} bytes that the kernel reads; use a "
        "shorter one",
        printable(path), bare::FileHead::capacity);
  std::vector<std::string> words{script.interpreter};
  if (script.argument) words.emplace_back(script.argument);
  return words;
}

std::optional<std::string> name_behind_env(const std::vector<std::string>& interpreter) {
  if (interpreter.size() != 2 || name_of(interpreter[0]) != "env" ||
      !is_same_file(interpreter[0], "/usr/bin/env") || interpreter[1].starts_with('-') ||
      interpreter[1].find('=') != std::string::npos)
    return std::nullopt;
  return interpreter[1];
}

void replace_process(const std::string& path, const std::vector<std::string>& command) {
  std::fflush(nullptr);
  ::execv(path.c_str(), exec_array(command).data());
  fail_errno("cannot run {}", printable(path));
}

}  // namespace omos

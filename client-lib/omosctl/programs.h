// Finds programs, OMOS's own among them, and tells what kind of file each is.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace omos {

std::string install_prefix();
inline std::string loader_path() { return install_prefix() + "/bin/omos"; }

std::string variable(const char* name);  // "" if it is not set
// Follows no link, since a program may care by which name it is started.
std::string absolute_path(const std::string& path);
std::vector<std::string> path_folders();

// Every executable of that name on PATH, in order, as absolute paths.
std::vector<std::string> programs_on_path(const std::string& name);
// As a shell finds it. Throws if there is none.
std::string find_program(const std::string& name);
// The same, but passing over wrappers and compiler caches, which would search PATH again.
std::string find_original(const std::string& name);
// A FILE operand: a file in the working folder, or else a program on PATH.
std::string find_file(const std::string& name);

bool is_elf(const std::string& path);
// For a script that is no blueprint: the interpreter and its arguments, seen through env.
std::optional<std::vector<std::string>> interpreter_of(const std::string& path);

[[noreturn]] void replace_process(const std::string& path, const std::vector<std::string>& command);

}  // namespace omos

// Finds programs, OMOS's own among them, and tells what kind of file each is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/variables.h"

namespace omos {

inline std::string loader_path() { return installation_folder() + "/bin/omos"; }

// Follows no link, since a program may care by which name it is started.
std::string absolute_path(const std::string& path);
std::vector<std::string> path_folders();

// Every executable of that name on PATH, in order, as absolute paths.
std::vector<std::string> programs_on_path(const std::string& name);
// As a shell finds it. Throws if there is none.
std::string find_program(const std::string& name);
// The same, but passing over wrappers and compiler caches, which would search PATH again.
std::string find_original(const std::string& name);
// The path that runs `program` natively under the name by which `wrapper`, perhaps a link, runs it.
std::string program_behind(const std::string& wrapper, const std::string& program);
// A FILE operand: a file in the working folder, or else a program on PATH.
std::string find_file(const std::string& name);

// Whether both exist and are one file, through links of either kind.
bool is_same_file(const std::string& one, const std::string& other);
// Throws if `output` is one of the `inputs`, under any name.
void refuse_if_input(const std::string& output, const std::vector<std::string>& inputs,
                     const char* remedy);
[[noreturn]] void fail_not_executable(const std::string& path);
bool is_elf(const std::string& path);
bool has_script_line(const std::string& path);
// For a script that is no blueprint: the interpreter and perhaps one argument, as the kernel reads
// them. Throws if the kernel cannot.
std::optional<std::vector<std::string>> interpreter_of(const std::string& path);
// NAME, if this is the line `/usr/bin/env NAME`, which does nothing but find NAME on PATH.
std::optional<std::string> name_behind_env(const std::vector<std::string>& interpreter);

[[noreturn]] void replace_process(const std::string& path, const std::vector<std::string>& command);

}  // namespace omos

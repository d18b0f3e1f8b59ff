// Environment variables: this process's own, and lists of NAME=VALUE such as a request carries.
//
//   variable("HOME")                       "" if it is unset
//   variable("PATH", "/usr/bin:/bin")
//   value_in(request.variables, "OMOS_PATH").value_or("")
//   auto list = own_variables(); set_in(list, "TMPDIR", ".");    for SpawnOptions::environment
//
// The XDG folders are in proto/folders.h, since the loader shares their rule.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace omos {

// `fallback` counts only if the variable is unset, and not if it is empty.
std::string variable(const std::string& name, std::string_view fallback = {});
// For OMOS_STRICT and its like: set, and neither empty nor 0.
bool is_switched_on(const std::string& name);
// All of them, as NAME=VALUE.
std::vector<std::string> own_variables();

// The NAME of NAME=VALUE; all of an entry that has no `=`.
std::string_view variable_name(std::string_view entry);
// Of several entries with one name the last counts, as it does for ld.so.
std::optional<std::string> value_in(const std::vector<std::string>& list, std::string_view name);
// Removes the entries with that name, and adds one at the end.
void set_in(std::vector<std::string>& list, std::string_view name, std::string_view value);

// The prefix that this program is installed under: the folder that holds bin/, lib/ and share/.
std::string installation_folder();

}  // namespace omos

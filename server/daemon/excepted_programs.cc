// Matches a program's paths against the patterns of its request and of the configuration.
#include "server/daemon/excepted_programs.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "proto/pseudo_variables.h"

namespace omos::daemon {
namespace {

constexpr size_t max_compiled = 256;

}  // namespace

std::vector<std::string> take_except_patterns(LaunchSettings& launch) {
  std::vector<std::string> patterns;
  std::erase_if(launch.variables, [&](std::string_view variable) {
    const std::string_view name = launch::except_variable;
    if (!variable.starts_with(name) || !variable.substr(name.size()).starts_with('=')) return false;
    patterns.emplace_back(variable.substr(name.size() + 1));
    return true;
  });
  return patterns;
}

std::string ExceptedPrograms::matching_pattern(const std::string& file,
                                               const std::vector<std::string>& requested,
                                               std::span<const PathPattern> configured) {
  if (requested.empty() && configured.empty()) return "";
  std::array<char, PATH_MAX> buffer;
  const std::string real =
      ::realpath(file.c_str(), buffer.data()) != nullptr ? buffer.data() : file;
  const auto matches = [&](const PathPattern& pattern) {
    return pattern.matches(file) || (real != file && pattern.matches(real));
  };
  if (compiled_.size() >= max_compiled) compiled_.clear();
  for (const std::string& text : requested)
    if (matches(compiled_.try_emplace(text, text).first->second)) return text;
  const auto found = std::ranges::find_if(configured, matches);
  return found != configured.end() ? found->text() : "";
}

}  // namespace omos::daemon

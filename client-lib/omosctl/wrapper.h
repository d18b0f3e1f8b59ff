// The files that omosctl writes in front of a program: wrappers, and blueprints for --with.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace omos {

struct Wrapper {
  std::string loader;
  std::string program;
};

// Nothing unless `omosctl wrap` wrote the file.
std::optional<Wrapper> read_wrapper(const std::string& path);
// The wrappers in a folder, as paths. Links to wrappers do not count.
std::vector<std::string> wrappers_in(const std::string& folder);

// Whether a #! line can name the loader: its path may be too long, or hold a space.
bool loader_fits_script();
std::string wrapper_content(const std::string& program, const std::vector<std::string>& with,
                            bool elf);

// `program` itself if there is nothing to apply. Otherwise a blueprint file, whose name depends on
// its text alone, so that the next call finds the same image.
std::string file_with(const std::string& program, const std::vector<std::string>& with);

// One line of blueprint text that applies all these to its $1.
std::string call_of_all(const std::vector<std::string>& with);

// What to tell a user who wraps `program`, if ccache would then miss its upgrades; or "".
std::string ccache_warning(const std::string& program);

}  // namespace omos

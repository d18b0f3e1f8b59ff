// The files that `omosctl wrap` writes in front of a program: `#!` scripts and ELF launchers.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace omos {

struct Wrapper {
  enum class Integrity {
    untouched,   // its checksum fits its name and content
    unverified,  // it has no checksum, but is in a form that wrap writes; so is many an edit
    edited,      // or copied to another name
  };

  Integrity integrity = Integrity::edited;
  std::string loader;   // what the kernel or the launcher executes
  std::string program;  // "" if an edit has left none at the end
};

// Nothing unless the file came from `omosctl wrap`, edited since or not.
std::optional<Wrapper> read_wrapper(const std::string& path);
// The wrappers in a folder, as paths. Links to wrappers do not count.
std::vector<std::string> wrappers_in(const std::string& folder);
// Where wrappers go without --into. "" if no variable names a home.
std::string default_wrapper_folder();

// Whether a #! line can name the loader: its path may be too long, or hold a space.
bool loader_fits_script();
// For a file called `name`.
std::string wrapper_content(const std::string& name, const std::string& blueprint, bool elf);

}  // namespace omos

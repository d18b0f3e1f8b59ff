// Turns --with into blueprint text, and reads such text back.
#pragma once

#include <string>
#include <vector>

namespace omos {

// Each call opens on a line of its own, outermost first, and the program stands on the last.
std::string text_with(const std::string& program, const std::vector<std::string>& with);
// Whether text_with could have written this, for some calls.
bool has_form_of_with(const std::string& text);
// The absolute paths that blueprint text names, in order.
std::vector<std::string> paths_in(const std::string& text);
// The operand that stands last, if it is an absolute path; or "".
std::string program_in(const std::string& text);

// `program` itself if there is nothing to apply. Otherwise a blueprint file, whose name depends on
// its text alone, so that the next call finds the same image.
std::string file_with(const std::string& program, const std::vector<std::string>& with);

// One line of blueprint text that applies all these to its $1.
std::string call_of_all(const std::vector<std::string>& with);

}  // namespace omos

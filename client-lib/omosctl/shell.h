// Writes text for a shell to evaluate.
#pragma once

#include <string>
#include <string_view>

namespace omos {

enum class Shell { sh, fish, csh };

// As one word that stands for exactly this text.
std::string shell_quoted(std::string_view text, Shell shell = Shell::sh);

}  // namespace omos

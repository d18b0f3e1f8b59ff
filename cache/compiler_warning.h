// What a compiler said of a source that did compile. It is kept with the object and with images.
#pragma once

#include <string>
#include <vector>

namespace omos {

struct CompilerWarning {
  std::string object;  // its file name in the store of derived files
  std::string text;    // the compiler's own, ending in a newline
};

using CompilerWarnings = std::vector<CompilerWarning>;

}  // namespace omos

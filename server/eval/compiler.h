// Compiles source text with the system's compiler, once for each content.
#pragma once

#include <string>
#include <vector>

#include "server/blueprint/reader.h"
#include "server/eval/evaluation.h"

namespace omos::modules {

struct Compilation {
  std::string language;  // "c", "c++", "asm", "llvm", or "plain-asm", which is not preprocessed
  std::string path;      // of the source file; if empty, `text` is the source
  std::string text;
  std::vector<std::string> flags;
  std::string folder = "/";  // where the compiler runs, and #include "..." looks
  Location where;
};

// The path of the object, in the derived folder.
std::string compile(const Compilation& compilation, const Evaluation& evaluation);

}  // namespace omos::modules

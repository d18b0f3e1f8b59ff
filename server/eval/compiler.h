// Compiles source text with the system's compiler, once for each content.
#pragma once

#include <string>
#include <vector>

#include "cache/compiler_warning.h"
#include "server/blueprint/reader.h"
#include "server/eval/compilation_memo.h"
#include "server/eval/evaluation.h"

namespace omos::modules {

struct Compilation {
  std::string language;  // "c", "c++", "asm", "llvm", or "plain-asm", which is not preprocessed
  std::string path;      // of the source file, absolute; if empty, `text` is the source
  std::string text;
  std::vector<std::string> flags;
  std::string folder = "/";  // where the compiler runs, and #include "..." looks
  Location where;
};

// One object for each, made on all processors. After a failure no further compiler is started, and
// what did compile is kept. `warnings` gets those of each object, also if another one fails.
std::vector<CompiledObject> compile_all(const std::vector<Compilation>& compilations,
                                        const Evaluation& evaluation, CompilationMemo& memo,
                                        std::vector<CompilerWarning>& warnings);

// For generated code. The path of the object, in the derived folder.
std::string compile(const Compilation& compilation, const Evaluation& evaluation);

}  // namespace omos::modules

// Writes out the ELF files that OMOS otherwise keeps only in memory, or only during a build.
//
//   elf-write moved LIBRARY DISTANCE OUT     the library, with its data DISTANCE further away
//   elf-write raw FILE OUT                   the object that stands for `ld -b binary FILE`
//   elf-write initializers NAME OUT          the object behind (initializers NAME M)
#include <cstdio>
#include <string>
#include <vector>

#include "base/files.h"
#include "server/link/made_objects.h"
#include "server/link/target.h"
#include "server/passes/split/split_copy.h"

namespace omos {
namespace {

std::string file_asked_for(const std::vector<std::string>& words) {
  const std::string& kind = words.at(0);
  if (kind == "raw") return linker::object_of_raw_data(words.at(1), MappedFile(words[1]).bytes());
  if (kind == "initializers") return linker::target::initializer_object(words.at(1), 1);
  if (kind != "moved") fail("no kind of file is called {}", kind);
  const ElfModule library(words.at(1));
  const SplitAnalysis analysis = analyse_for_split(library, "");
  if (!analysis.refusal.empty()) fail("{}", analysis.refusal);
  return split_copy(library, analysis, {.data = std::stoull(words.at(2))});
}

}  // namespace
}  // namespace omos

int main(int argc, char** argv) try {
  const std::string file = omos::file_asked_for({argv + 1, argv + argc});
  omos::replace_file(argv[argc - 1], file);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "elf-write: %s\n", error.what());
  return 1;
}

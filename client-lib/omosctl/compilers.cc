// Recognises compilers, and the caches that a wrapper would mislead.
#include "client-lib/omosctl/compilers.h"

#include <algorithm>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "client-lib/omosctl/programs.h"

namespace omos {
namespace {

constexpr std::string_view compiler_names =
    "cc c++ gcc g++ clang clang++ icc icpc icx icpx nvcc nvc nvc++ hipcc tcc rustc";
// In GCC's and in Clang's driver, stripped or not, whatever the file is called.
constexpr std::string_view driver_texts[] = {"built in spec strings", "CCC_OVERRIDE_OPTIONS"};

// As in gcc12, clang++-14 and x86_64-w64-mingw32-g++-posix, but not in gcc-ar or clang-format.
bool has_compiler_name(const std::string& path) {
  std::vector<std::string> words = split(name_of(path), "-.0123456789");
  if (!words.empty() && (words.back() == "posix" || words.back() == "win")) words.pop_back();
  return !words.empty() && std::ranges::count(split(compiler_names, " "), words.back()) != 0;
}

bool holds_driver(const std::string& path) {
  // This program holds the texts too.
  if (!is_elf(path) || is_same_file(path, "/proc/self/exe")) return false;
  const MappedFile file(path);
  return std::ranges::any_of(driver_texts, [&](std::string_view text) {
    return text_of(file.bytes()).find(text) != std::string_view::npos;
  });
}

}  // namespace

bool is_compiler(const std::string& program) {
  return has_compiler_name(program) ||
         (exists(program) && (has_compiler_name(real_path(program)) || holds_driver(program)));
}

std::string cache_that_misses_upgrades() {
  if (!programs_on_path("sccache").empty()) return "sccache";
  if (programs_on_path("ccache").empty()) return "";
  const std::string check = run_process({"ccache", "-k", "compiler_check"}).output;
  return check.find("%compiler%") == std::string::npos ? "ccache" : "";
}

}  // namespace omos

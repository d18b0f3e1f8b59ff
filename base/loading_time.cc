// Times ld.so in the mode that `ldd -d` uses.
#include "base/loading_time.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/process.h"
#include "base/variables.h"

namespace omos {
namespace {

using namespace std::chrono_literals;
using Duration = LoadingTime::Duration;

constexpr char interpreter[] = "/lib64/ld-linux-x86-64.so.2";
// Somebody may be waiting, so a large program is loaded only once.
constexpr int max_runs = 3;
constexpr auto enough_time = 5ms;

Duration duration_of(timeval time) { return time.tv_sec * 1s + time.tv_usec * 1us; }

// The least of a few runs. Nothing if one fails.
std::optional<Duration> time_of(const std::string& argument, const SpawnOptions& options) {
  Duration least = Duration::max();
  Duration spent{};
  for (int run = 0; run < max_runs && spent < enough_time; ++run) {
    int status = 0;
    rusage usage{};
    if (::wait4(spawn({interpreter, argument}, options), &status, 0, &usage) < 0 || status != 0)
      return std::nullopt;
    const Duration used = duration_of(usage.ru_utime) + duration_of(usage.ru_stime);
    least = std::min(least, used);
    spent += used;
  }
  return least;
}

SpawnOptions quietly(std::vector<std::string> variables, const std::string& working_folder = "") {
  set_in(variables, "LD_TRACE_LOADED_OBJECTS", "1");
  return {.environment = std::move(variables),
          .working_folder = working_folder,
          .descriptors = {{STDOUT_FILENO, null_device}, {STDERR_FILENO, null_device}}};
}

Duration time_to_relocate(const std::string& program, std::vector<std::string> variables) {
  const std::optional<Duration> only_mapping = time_of(program, quietly(variables));
  set_in(variables, "LD_WARN", "1");
  const std::optional<Duration> whole = time_of(program, quietly(variables));
  return whole && only_mapping ? *whole - *only_mapping : Duration::zero();
}

}  // namespace

std::optional<LoadingTime> measure_loading(const std::string& program,
                                           std::vector<std::string> variables,
                                           const std::string& working_folder) try {
  // With this, ld.so relocates without calling IFUNC resolvers, and exits before any constructor.
  set_in(variables, "LD_WARN", "1");
  const SpawnOptions options = quietly(std::move(variables), working_folder);
  // The real path, since ld.so takes $ORIGIN from the one that it is given.
  const std::optional<Duration> with_program = time_of(real_path(program), options);
  const std::optional<Duration> alone = time_of("--version", options);
  if (!with_program || !alone) return std::nullopt;
  return LoadingTime{*with_program, *alone};
} catch (const Error&) {
  return std::nullopt;
}

Duration measure_binding(const std::string& program, const std::vector<std::string>& plugins,
                         std::vector<std::string> variables) try {
  const Duration without = time_to_relocate(program, variables);
  std::string list;
  for (const std::string& path : plugins)
    if (path.starts_with('/') && path.find_first_of(": $") == std::string::npos) list += path + ":";
  set_in(variables, "LD_PRELOAD", list);
  return std::max(time_to_relocate(program, variables) - without, Duration::zero());
} catch (const Error&) {
  return {};
}

}  // namespace omos

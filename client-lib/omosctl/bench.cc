// The command bench: interleaved timing of a program, by plain execve and from its image.
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "client-lib/jobs/variables.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/run.h"
#include "client-lib/omosctl/wrapper.h"
#include "proto/omosctl.json.h"
#include "proto/repeated_fields.h"

namespace omos {
namespace {

constexpr double default_budget_ms = 3000;
constexpr int least_default_runs = 5;
constexpr int most_default_runs = 200;

// One way to start the program, and its timings.
struct TimedCommand {
  std::string path;
  std::vector<std::string> command;
  int status = 0;  // of the latest run
  std::vector<double> times_ms;
};

// Runs it once, and returns the time from spawning to reaping.
double run_once(TimedCommand& timed, const Fd& null, int output) {
  const SpawnOptions options{
      .program = timed.path,
      .descriptors = {
          {STDIN_FILENO, null.get()}, {STDOUT_FILENO, output}, {STDERR_FILENO, output}}};
  const auto start = std::chrono::steady_clock::now();
  timed.status = wait_for_exit(spawn(timed.command, options));
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

std::string output_of(TimedCommand& timed, const Fd& null) {
  const CapturedOutput output;
  run_once(timed, null, output.descriptor());
  return output.text();
}

void check_same_status(const TimedCommand& native, const TimedCommand& image,
                       std::string_view output) {
  if (image.status == native.status) return;
  throw Error(
      Status::failed,
      fmt::format("the program exits with {} by execve, but with {} from its image{}{:.500}",
                  native.status, image.status, output.empty() ? "" : ": ", output));
}

// Without this, the times of runs that did the work and of runs that did not would be mixed.
void check_steady_status(const TimedCommand& timed, int first_status) {
  if (timed.status == first_status) return;
  throw Error(Status::failed,
              fmt::format("the program exits with {} at first, but with {} in a later run; time a "
                          "command that can be repeated",
                          first_status, timed.status));
}

control::RunTimes summarize(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  const auto quantile = [&](double fraction) {
    const double position = fraction * static_cast<double>(times.size() - 1);
    const auto below = static_cast<size_t>(position);
    const size_t above = std::min(below + 1, times.size() - 1);
    return times[below] + (times[above] - times[below]) * (position - static_cast<double>(below));
  };
  control::RunTimes summary;
  summary.set_min_ms(times.front());
  summary.set_q1_ms(quantile(0.25));
  summary.set_median_ms(quantile(0.5));
  summary.set_q3_ms(quantile(0.75));
  return summary;
}

void print_result(const control::BenchReport& result) {
  TextTable table("lrrr");
  table.add({"", "MEDIAN", "QUARTILES", "LEAST"});
  for (const auto& [side, times] :
       {std::pair{"native", result.native()}, {"image", result.image()}}) {
    table.add({side, fmt::format("{:.2f} ms", times.median_ms()),
               fmt::format("{:.2f} to {:.2f}", times.q1_ms(), times.q3_ms()),
               fmt::format("{:.2f}", times.min_ms())});
  }
  table.print();
  fmt::print("{:.2f}x as fast from the image ({} interleaved runs each)\n", result.ratio(),
             result.runs());
  if (const int status = result.status(); status != 0)
    fmt::print("these are the times of a command that fails both ways, with status {}\n", status);
}

}  // namespace

int bench_command(const CommandCall& call) {
  change_variables(variables_without_job());  // or execve would get the image too
  int runs = call.count("--runs", 0);
  const LoaderCall launch = launch_of(call);
  std::optional<Wrapper> wrapper = read_wrapper(launch.program);
  if (wrapper && wrapper->program.empty()) wrapper.reset();
  TimedCommand native{wrapper ? program_behind(launch.program, wrapper->program) : launch.program,
                      launch.command};
  if (wrapper) native.command[0] = native.path;
  if (!is_elf(native.path))
    fail("{} is no ELF executable, so there is nothing to compare with", printable(native.path));
  TimedCommand image{loader_path(), launch.loader_command()};
  if (wrapper && launch.file == launch.program) {
    image = {launch.program, launch.command};
    image.command[0] = native.path;
  }

  if (const control::BuildReport build = request_build(launch.file); build.has_refusal())
    throw_refusal(build.refusal());
  ::setenv("OMOS_STRICT", "1", 1);
  ::unsetenv("OMOS_DISABLE");

  const Fd null = open_file("/dev/null", O_RDWR);
  const std::string native_output = output_of(native, null);
  const std::string image_output = output_of(image, null);
  check_same_status(native, image, image_output);
  const int status = native.status;
  if (status != 0)
    warn(fmt::format("the command fails both ways, with status {}{}{:.500}", status,
                     native_output.empty() ? "" : ": ",
                     printable(native_output.substr(0, native_output.find('\n')))));
  if (native_output != image_output) warn("the two runs printed different output");

  const auto timed_run = [&](TimedCommand& side) {
    const double time_ms = run_once(side, null, null.get());
    check_steady_status(side, status);
    return time_ms;
  };
  const double pair_ms = timed_run(native) + timed_run(image);
  if (runs == 0)
    runs = std::clamp(static_cast<int>(default_budget_ms / pair_ms), least_default_runs,
                      most_default_runs);
  std::array order{&native, &image};
  for (int run = 0; run < runs; ++run) {
    for (TimedCommand* side : order) side->times_ms.push_back(timed_run(*side));
    std::swap(order[0], order[1]);  // so that neither always runs on caches that the other warmed
  }

  control::BenchReport result;
  assign_all(*result.mutable_command(), call.operands);
  result.set_runs(runs);
  result.set_status(status);
  result.set_same_output(native_output == image_output);
  *result.mutable_native() = summarize(native.times_ms);
  *result.mutable_image() = summarize(image.times_ms);
  result.set_ratio(result.native().median_ms() / result.image().median_ms());
  if (call.json())
    print_json(result);
  else
    print_result(result);
  return status == 0 ? 0 : 1;
}

}  // namespace omos

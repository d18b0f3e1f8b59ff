// Counts the programs that a job starts, and measures what ld.so costs in each.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <map>

#include "base/escapes.h"
#include "base/files.h"
#include "base/loading_time.h"
#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "client-lib/jobs/start.h"
#include "proto/omosctl.json.h"

namespace omos {
namespace {

double now_ms() {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

control::JobProfile summarize(std::string_view log, double job_ms) {
  std::map<std::string, uint64_t> counts;
  for (const std::string& path : split(log, {"\0", 1}))
    ++counts[exists(path) ? real_path(path) : path];
  control::JobProfile profile;
  profile.set_job_ms(job_ms);
  for (const auto& [path, count] : counts) {
    control::ProfiledProgram& program = *profile.add_programs();
    program.set_path(path);
    program.set_starts(count);
    if (const auto time = measure_loading(path, {"LD_LIBRARY_PATH=" + variable("LD_LIBRARY_PATH")}))
      program.set_measured_ms(std::chrono::duration<double, std::milli>(time->saving()).count());
    program.set_saving_ms(static_cast<double>(count) * program.measured_ms());
    profile.set_starts(profile.starts() + count);
    profile.set_saving_ms(profile.saving_ms() + program.saving_ms());
  }
  auto& programs = *profile.mutable_programs();
  std::stable_sort(programs.pointer_begin(), programs.pointer_end(),
                   [](const auto* a, const auto* b) { return a->saving_ms() > b->saving_ms(); });
  return profile;
}

void print_table(const control::JobProfile& profile) {
  constexpr std::string_view row = "{:>7}  {:>9}  {:>10}  {}\n";
  fmt::print(row, "starts", "ld.so, ms", "saving, ms", "program");
  for (const control::ProfiledProgram& program : profile.programs()) {
    const auto cell = [&](double value) {
      return program.has_measured_ms() ? fmt::format("{:.1f}", value) : "-";
    };
    fmt::print(row, program.starts(), cell(program.measured_ms()), cell(program.saving_ms()),
               program.path());
  }
  fmt::print(
      "{} starts of {} dynamically linked programs in {:.0f} ms; images would save about {:.0f} ms "
      "of processor time\n",
      profile.starts(), profile.programs_size(), profile.job_ms(), profile.saving_ms());
}

}  // namespace

int profile_job(const Job& job, bool json) {
  const ScratchFolder folder;
  const std::string log = path_from(folder.path(), "starts");
  replace_file(log, "");
  const VariableChanges variables = profile_variables(job, log);
  const double start = now_ms();
  const int ended = wait_for_child([&] {
    if (json) ::dup2(STDERR_FILENO, STDOUT_FILENO);
    become_job(job, variables);
  });
  const double job_ms = now_ms() - start;
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the timed runs cannot be waited for
  control::JobProfile profile = summarize(read_file(log), job_ms);
  profile.set_status(exit_status_of(ended));
  if (json)
    fmt::print("{}", json_document(to_json(profile)));
  else
    print_table(profile);
  return profile.status();
}

}  // namespace omos

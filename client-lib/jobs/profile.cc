// Counts the programs that a job starts, and measures what ld.so costs in each.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <map>
#include <set>

#include "base/escapes.h"
#include "base/files.h"
#include "base/loading_time.h"
#include "base/process.h"
#include "base/variables.h"
#include "client-lib/jobs/start.h"
#include "proto/bare_text.h"
#include "proto/omosctl.json.h"

namespace omos {
namespace {

double now_ms() {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

double milliseconds(LoadingTime::Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

struct ProgramUse {
  uint64_t starts = 0;
  std::map<std::string, std::vector<std::string>> plugins;  // by call of dlopen
};

// The records are those of bootstrap-loader/audit/plugin_log.h.
std::map<std::string, ProgramUse> read_log(std::string_view log) {
  std::map<std::string, ProgramUse> uses;
  while (!log.empty()) {
    const std::string record(bare::take_piece(log, '\0'));
    const std::string opening = record.substr(0, record.find_first_not_of("0123456789"));
    const std::string path = record.substr(opening.size());
    ProgramUse& use = uses[exists(path) ? real_path(path) : path];
    if (opening.empty())
      ++use.starts;
    else
      use.plugins[opening].emplace_back(bare::take_piece(log, '\0'));
  }
  return uses;
}

// Measuring takes as long as loading, so only the commonest calls of dlopen are measured.
void add_plugins(const ProgramUse& use, const std::vector<std::string>& variables,
                 control::ProfiledProgram& program) {
  constexpr size_t max_measured = 64;
  std::set<std::string> files;
  std::map<std::vector<std::string>, uint64_t> counts;
  for (const auto& [opening, plugins] : use.plugins) {
    files.insert(plugins.begin(), plugins.end());
    ++counts[plugins];
  }
  std::vector<std::pair<uint64_t, std::vector<std::string>>> lists;
  lists.reserve(counts.size());
  for (const auto& [plugins, count] : counts) lists.emplace_back(count, plugins);
  std::ranges::sort(lists, std::greater{});
  lists.resize(std::min(lists.size(), max_measured));
  double saving_ms = 0;
  for (const auto& [count, plugins] : lists)
    saving_ms += static_cast<double>(count) *
                 milliseconds(measure_binding(program.path(), plugins, variables));
  program.set_plugins(files.size());
  program.set_plugin_saving_ms(saving_ms);
}

control::JobProfile summarize(std::string_view log, double job_ms) {
  const std::vector<std::string> variables{"LD_LIBRARY_PATH=" + variable("LD_LIBRARY_PATH")};
  control::JobProfile profile;
  profile.set_job_ms(job_ms);
  for (const auto& [path, use] : read_log(log)) {
    control::ProfiledProgram& program = *profile.add_programs();
    program.set_path(path);
    program.set_starts(use.starts);
    if (const auto time = measure_loading(path, variables))
      program.set_measured_ms(milliseconds(time->saving()));
    add_plugins(use, variables, program);
    program.set_saving_ms(static_cast<double>(use.starts) * program.measured_ms() +
                          program.plugin_saving_ms());
    profile.set_starts(profile.starts() + use.starts);
    profile.set_saving_ms(profile.saving_ms() + program.saving_ms());
  }
  auto& programs = *profile.mutable_programs();
  std::stable_sort(programs.pointer_begin(), programs.pointer_end(),
                   [](const auto* a, const auto* b) { return a->saving_ms() > b->saving_ms(); });
  return profile;
}

void print_table(const control::JobProfile& profile) {
  constexpr std::string_view row = "{:>7}  {:>9}  {:>7}  {:>10}  {}\n";
  fmt::print(row, "starts", "ld.so, ms", "plugins", "saving, ms", "program");
  for (const control::ProfiledProgram& program : profile.programs()) {
    const auto cell = [&](double value) {
      return program.has_measured_ms() ? fmt::format("{:.1f}", value) : "-";
    };
    fmt::print(row, program.starts(), cell(program.measured_ms()), program.plugins(),
               cell(program.saving_ms()), program.path());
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

// Counts the programs that a job starts, and measures what ld.so costs in each.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <optional>

#include "base/escapes.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "client-lib/jobs/start.h"
#include "proto/job.h"

namespace omos {
namespace {

struct Started {
  std::string path;
  uint64_t count = 0;
  std::optional<double> load_ms;  // none for a program that is gone

  double saving_ms() const { return static_cast<double>(count) * load_ms.value_or(0); }
};

struct Profile {
  std::vector<Started> programs;  // the greatest saving first
  uint64_t starts = 0;
  double job_ms = 0;
  double saving_ms = 0;
};

double now_ms() {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

// The best of a few runs. None if the command fails.
std::optional<double> time_ms(const std::vector<std::string>& command,
                              const std::vector<std::string>& variables) {
  constexpr int runs = 5;
  posix_spawn_file_actions_t silence;
  ::posix_spawn_file_actions_init(&silence);
  for (const int number : {STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_addopen(&silence, number, "/dev/null", O_WRONLY, 0);
  std::optional<double> best;
  for (int run = 0; run < runs; ++run) {
    const double start = now_ms();
    pid_t child = 0;
    int status = 0;
    if (::posix_spawn(&child, command[0].c_str(), &silence, nullptr, exec_array(command).data(),
                      exec_array(variables).data()) != 0 ||
        ::waitpid(child, &status, 0) != child || status != 0)
      break;
    const double elapsed = now_ms() - start;
    best = std::min(best.value_or(elapsed), elapsed);
  }
  ::posix_spawn_file_actions_destroy(&silence);
  return best;
}

// With these variables ld.so loads and relocates a program, and exits without running any of it.
std::optional<double> time_loading_ms(const std::string& program) {
  std::vector<std::string> variables{"LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1"};
  if (const char* path = std::getenv("LD_LIBRARY_PATH"))
    variables.push_back(fmt::format("LD_LIBRARY_PATH={}", path));
  return time_ms({"/lib64/ld-linux-x86-64.so.2", program}, variables);
}

Profile summarize(const Job& job, std::string_view log, double job_ms) {
  std::map<std::string, uint64_t> counts;
  for (const std::string& path : split(log, {"\0", 1}))
    ++counts[exists(path) ? real_path(path) : path];
  // What any process costs, image or not.
  const double bare_ms = time_ms({path_from(job.prefix, "bin/omos"), "--version"}, {}).value_or(0);
  Profile profile{.job_ms = job_ms};
  for (const auto& [path, count] : counts) {
    Started started{path, count, time_loading_ms(path)};
    if (started.load_ms) started.load_ms = std::max(*started.load_ms - bare_ms, 0.0);
    profile.starts += count;
    profile.saving_ms += started.saving_ms();
    profile.programs.push_back(std::move(started));
  }
  std::stable_sort(
      profile.programs.begin(), profile.programs.end(),
      [](const Started& a, const Started& b) { return a.saving_ms() > b.saving_ms(); });
  return profile;
}

void print_table(const Profile& profile) {
  constexpr std::string_view row = "{:>7}  {:>9}  {:>10}  {}\n";
  fmt::print(row, "starts", "ld.so, ms", "saving, ms", "program");
  for (const Started& started : profile.programs) {
    const auto cell = [&](double value) {
      return started.load_ms ? fmt::format("{:.1f}", value) : "-";
    };
    fmt::print(row, started.count, cell(started.load_ms.value_or(0)), cell(started.saving_ms()),
               started.path);
  }
  fmt::print(
      "{} starts of {} dynamically linked programs in {:.0f} ms; images would save about {:.0f} ms "
      "of processor time\n",
      profile.starts, profile.programs.size(), profile.job_ms, profile.saving_ms);
}

void print_json(const Profile& profile, int status) {
  Json::Value report;
  report["status"] = status;
  report["starts"] = Json::UInt64{profile.starts};
  report["job_ms"] = profile.job_ms;
  report["saving_ms"] = profile.saving_ms;
  report["programs"] = Json::arrayValue;
  for (const Started& started : profile.programs) {
    Json::Value& entry = report["programs"].append(Json::objectValue);
    entry["path"] = started.path;
    entry["starts"] = Json::UInt64{started.count};
    entry["load_ms"] = started.load_ms ? Json::Value(*started.load_ms) : Json::Value();
    entry["saving_ms"] = started.saving_ms();
  }
  fmt::print("{}", json_document(report));
}

}  // namespace

int profile_job(const Job& job, bool json) {
  const ScratchFolder folder;
  const std::string log = path_from(folder.path(), "starts");
  replace_file(log, "");
  const std::string settings = job_settings(job, job::mode_profile, log);
  const double start = now_ms();
  const int ended = wait_for_child([&] {
    if (json) ::dup2(STDERR_FILENO, STDOUT_FILENO);
    become_job(job, settings);
  });
  const double job_ms = now_ms() - start;
  const Profile profile = summarize(job, read_file(log), job_ms);
  const int status = exit_status_of(ended);
  json ? print_json(profile, status) : print_table(profile);
  return status;
}

}  // namespace omos

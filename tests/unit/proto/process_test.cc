// Spawning: what a child gets, and what its parent learns.
#include <fcntl.h>

#include <catch2/catch_test_macros.hpp>

#include <csignal>

#include "base/files.h"
#include "base/process.h"

namespace omos {
namespace {

Finished run_shell(const std::string& script, const SpawnOptions& options = {}) {
  return run_process({"sh", "-c", script}, options);
}

TEST_CASE("a child's output and end are reported") {
  const Finished finished = run_shell("echo a; echo b >&2; cat; exit 3");
  CHECK(finished.output == "a\nb\n");
  CHECK(finished.status == 3);
  CHECK(run_shell("kill -KILL $$").status == 128 + SIGKILL);
  CHECK_THROWS_AS(run_process({"/no/such/program"}), Error);
  CHECK_THROWS_AS(run_shell("", {.working_folder = "/no/such/folder"}), Error);
}

TEST_CASE("a child gets the name, environment and folder that are asked for") {
  CHECK(run_process({"other", "-c", "echo $0"}, {.program = "/bin/sh"}).output == "other\n");
  CHECK(run_process({"env"}, {.environment = std::vector<std::string>{"A=1"}}).output == "A=1\n");
  CHECK(run_process({"env"}, {.environment = std::vector<std::string>{}}).output.empty());
  CHECK(run_shell("pwd -P", {.working_folder = "/"}).output == "/\n");
}

TEST_CASE("a child gets the descriptors that are asked for") {
  const CapturedOutput third;
  const Fd inherited(::fcntl(third.descriptor(), F_DUPFD, 50));
  const std::string script = fmt::format("echo x >&3; test -e /proc/$$/fd/{}", inherited.get());
  SpawnOptions options{.descriptors = {{3, third.descriptor()}}};
  CHECK(wait_for_exit(spawn({"sh", "-c", script}, options)) == 0);
  options.closes_other_descriptors = true;
  CHECK(wait_for_exit(spawn({"sh", "-c", script}, options)) == 1);
  CHECK(third.text() == "x\nx\n");
}

TEST_CASE("a child in a new session leads its group, and ignores no signal") {
  const auto old_action = std::signal(SIGTERM, SIG_IGN);
  const pid_t child = spawn({"sleep", "60"}, {.new_session = true});
  std::signal(SIGTERM, old_action);
  CHECK(::getsid(child) == child);
  CHECK(::kill(-child, SIGTERM) == 0);
  CHECK(wait_for_exit(child) == 128 + SIGTERM);
}

}  // namespace
}  // namespace omos

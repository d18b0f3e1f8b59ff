// Starting the daemon, with a script in the place of omosd.
#include <fcntl.h>

#include <catch2/catch_test_macros.hpp>

#include <csignal>

#include "base/files.h"
#include "base/process.h"
#include "bootstrap-loader/freestanding/daemon_start.h"
#include "bootstrap-loader/freestanding/executable.h"

namespace omos {
namespace {

Finished start_script(const std::string& script, const std::vector<std::string>& variables = {}) {
  const ScratchFolder scratch;
  const std::string program = scratch.path() + "/omosd";
  replace_file(program, "#!/bin/sh\n" + script + "\n", 0700);
  const CapturedOutput output;
  const long status =
      bare::start_daemon(program.c_str(), exec_array(variables).data(), output.descriptor());
  REQUIRE(status >= 0);
  return {exit_status_of(static_cast<int>(status)), output.text()};
}

TEST_CASE("the caller learns why the daemon did not start") {
  const Finished finished = start_script("echo no socket >&2; exit 125");
  CHECK(finished.status == 125);
  CHECK(finished.output == "no socket\n");
  CHECK(bare::start_daemon("/no/such/omosd", nullptr) == -ENOENT);
}

TEST_CASE("the daemon gets none of the caller's settings for ld.so") {
  const std::string script = "echo $LD_BIND_NOW$MALLOC_ARENA_MAX$GLIBC_TUNABLES$OMOS_SOCKET";
  CHECK(start_script(script,
                     {"LD_BIND_NOW=1", "OMOS_SOCKET=s", "MALLOC_ARENA_MAX=1", "GLIBC_TUNABLES=x"})
            .output == "s\n");
}

TEST_CASE("the daemon gets none of the caller's descriptors") {
  const Fd inherited(::fcntl(STDERR_FILENO, F_DUPFD, 50));
  REQUIRE(inherited);
  CHECK(start_script(fmt::format("test -e /proc/$$/fd/{}", inherited.get())).status == 1);
  CHECK(start_script("test /proc/$$/fd/0 -ef /dev/null").status == 0);
}

TEST_CASE("the daemon gets default signals, and the caller keeps its own") {
  sigset_t mask;
  sigset_t old_mask;
  ::sigemptyset(&mask);
  ::sigaddset(&mask, SIGUSR1);
  ::sigprocmask(SIG_SETMASK, &mask, &old_mask);
  const auto old_action = std::signal(SIGUSR1, SIG_IGN);
  CHECK(start_script("kill -USR1 $$").status == 128 + SIGUSR1);
  CHECK(std::signal(SIGUSR1, old_action) == SIG_IGN);
  ::sigprocmask(SIG_SETMASK, &old_mask, &mask);
  CHECK(::sigismember(&mask, SIGUSR1) == 1);
  CHECK(::sigismember(&mask, SIGTERM) == 0);
}

TEST_CASE("the first executable file on a path is found") {
  const ScratchFolder scratch;
  const std::string& top = scratch.path();
  for (const char* folder : {"/a/omosd", "/b", "/c", "/d"}) make_folders(top + folder);
  replace_file(top + "/b/omosd", "", 0600);
  replace_file(top + "/c/omosd", "", 0700);
  replace_file(top + "/d/omosd", "", 0700);
  const std::string folders = fmt::format("{0}/a:{0}/b:{0}/c:{0}/d", top);
  std::vector<char> found(folders.size() + 8);
  REQUIRE(bare::find_on_path(folders, "omosd", found.data()));
  CHECK(found.data() == top + "/c/omosd");
  CHECK_FALSE(bare::find_on_path(folders, "other", found.data()));
}

}  // namespace
}  // namespace omos

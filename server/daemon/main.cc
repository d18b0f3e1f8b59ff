// omosd: the daemon, its build workers, and the blueprint tools that need no daemon.
#include <malloc.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/variables.h"
#include "server/daemon/daemon.h"
#include "server/daemon/log.h"
#include "server/pipeline/build.h"
#include "server/tools/tools.h"

namespace omos::daemon {
namespace {

constexpr const char* usage = R"(Usage: omosd [--foreground]

The OMOS daemon, which builds program images and serves them to omos. It starts
by itself when it is needed; omosctl status, log and stop look after it.

  (no option)    detach, and exit with 0 once a daemon is listening
  --foreground   stay attached, and log to standard error too
  --version      print the version
  --help         print this

OMOS_SOCKET, OMOS_CACHE_DIR and OMOS_CONFIG name the socket, the cache folder
and the configuration file. omosctl config shows every setting.
)";

// They may be relative, and the daemon keeps no working folder.
void make_paths_absolute(const std::string& socket, const std::string& cache,
                         const Config& config) {
  const auto replace = [](const char* name, const std::string& path) {
    if (!variable(name).empty()) ::setenv(name, path.c_str(), 1);
  };
  replace("OMOS_SOCKET", socket);
  replace("OMOS_CACHE_DIR", cache);
  replace("OMOS_CONFIG", config.file);
  if (::chdir("/") != 0) fail_errno("cannot enter /");
}

int serve(char** arguments, bool foreground) {
  // valgrind follows exec into a daemon that its program starts, and sets LD_PRELOAD each time.
  if (runs_under_valgrind()) fail("the daemon cannot run under valgrind; use omosctl start");
  reset_inherited_state(arguments);
  const std::string socket = launch_socket_path();
  const std::string cache = cache_folder();
  // The default may lie in /tmp, where another user can have made its parent.
  if (cache.starts_with(private_temporary_folder() + "/"))
    make_own_folder(private_temporary_folder());
  Config config = load_config();
  make_paths_absolute(socket, cache, config);
  std::optional<Sockets> sockets = claim_sockets(socket);
  if (!sockets && foreground) fail("a daemon is already listening at {}", socket);
  if (!sockets) return 0;
  foreground = foreground || sockets->activated;
  if (!foreground) detach();
  sockets->adopt_as_own();
  open_log(log_path(socket), foreground);
  ::mallopt(M_ARENA_MAX, 1);  // or each helper thread would keep memory of its own

  // Never destroyed, since its helper threads are not waited for.
  static Daemon& daemon = *new Daemon(std::move(*sockets), std::move(config), cache);
  daemon.starts_on_demand = !foreground;
  daemon.run();
  std::_Exit(0);  // without waiting for a helper that is hashing a large file
}

// For `omosctl run --private`: a daemon that ends with its parent, even if that is killed.
int serve_as_child(char** arguments, const std::string& parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (std::to_string(::getppid()) != parent) fail("process {} is not its parent", parent);
  return serve(arguments, true);
}

int dispatch(char** arguments, const std::vector<std::string>& words) {
  if (words.empty()) return serve(arguments, false);
  if (words[0] == "--tool") return run_blueprint_tool({words.begin() + 1, words.end()});
  if (words[0] == "--child-of" && words.size() == 2) return serve_as_child(arguments, words[1]);
  if (words.size() > 1) fail("unexpected argument '{}'; see omosd --help", words[1]);
  if (words[0] == "--foreground") return serve(arguments, true);
  if (words[0] == "--worker") std::_Exit(run_worker());
  if (words[0] == "--relinker") std::_Exit(run_relinker());
  if (words[0] == "--help" || words[0] == "-h")
    std::fputs(usage, stdout);
  else if (words[0] == "--version")
    std::puts("omosd " OMOS_VERSION);
  else
    fail("unknown option '{}'; see omosd --help", words[0]);
  return 0;
}

}  // namespace
}  // namespace omos::daemon

int main(int count, char** arguments) {
  try {
    return omos::daemon::dispatch(arguments, {arguments + std::min(count, 1), arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "omosd: %s\n", error.what());
    std::_Exit(static_cast<int>(omos::Status::failed));
  }
}

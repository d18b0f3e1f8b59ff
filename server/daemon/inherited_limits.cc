// Reads hard limits by prlimit.
#include "server/daemon/inherited_limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.h"
#include "proto/folders.h"

namespace omos::daemon {
namespace {

struct Resource {
  __rlimit_resource number;
  const char* command;
  rlim_t ample;  // more makes no difference to a build
};

constexpr std::array<Resource, 7> resources{{{RLIMIT_AS, "ulimit -v", RLIM_INFINITY},
                                             {RLIMIT_CPU, "ulimit -t", RLIM_INFINITY},
                                             {RLIMIT_DATA, "ulimit -d", RLIM_INFINITY},
                                             {RLIMIT_FSIZE, "ulimit -f", RLIM_INFINITY},
                                             {RLIMIT_NOFILE, "ulimit -n", 1024},
                                             {RLIMIT_NPROC, "ulimit -u", 1024},
                                             {RLIMIT_STACK, "ulimit -s", 8 << 20}}};
using Limits = std::array<rlim_t, resources.size()>;

// Zeros for a process that cannot be asked.
Limits limits_of(pid_t process) {
  Limits limits{};
  for (size_t index = 0; index < resources.size(); ++index) {
    rlimit limit{};
    ::prlimit(process, resources[index].number, nullptr, &limit);
    limits[index] = std::min(limit.rlim_max, resources[index].ample);
  }
  return limits;
}

}  // namespace

LimitComparison compare_limits(int socket) {
  static const Limits own = limits_of(0);
  if (std::ranges::equal(own, resources, {}, {}, &Resource::ample)) return {};
  // A process in another PID namespace has the number 0 here, which gives our own limits.
  const Limits theirs = limits_of(peer_of(socket).pid);
  std::vector<std::string> tighter;
  for (size_t index = 0; index < resources.size(); ++index)
    if (own[index] < theirs[index]) tighter.emplace_back(resources[index].command);
  if (tighter.empty()) return {};
  return {"; the daemon inherited a tighter limit than yours (" + join(tighter, ", ") +
              "): run omosctl stop, and try again",
          std::ranges::equal(own, theirs, std::less_equal())};
}

}  // namespace omos::daemon

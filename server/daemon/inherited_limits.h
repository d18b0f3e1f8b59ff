// The daemon inherits the hard resource limits of whichever launch started it, and cannot raise
// them. Another client's build may then fail for a limit which that client does not have.
#pragma once

#include <string>

namespace omos::daemon {

struct LimitComparison {
  // For a message about a failed build: the limits that the client does not have, and the remedy.
  // Empty if there are none.
  std::string hint;
  // The client has none that the daemon lacks, so a daemon that it starts would be a better one.
  bool client_is_freer = false;
};

// Compares them with those of the process at the other end. Free where the daemon has none.
LimitComparison compare_limits(int socket);

}  // namespace omos::daemon

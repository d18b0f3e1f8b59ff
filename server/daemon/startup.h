// Becoming the daemon: resetting what it inherits from its starter, and binding the sockets.
#pragma once

#include <optional>
#include <string>

#include "base/fd.h"
#include "base/inputs.h"

namespace omos::daemon {

// Drops the starter's variables, descriptors, signal settings, limits and processor mask. If a
// variable has already acted on ld.so, this starts the program again and does not return.
void reset_inherited_state(char** arguments);

struct Sockets {
  std::string path;  // of the launch socket
  Fd launch;
  Fd control;
  Fd lock;
  FileStamp launch_stamp;
  bool activated = false;  // a service manager made the launch socket, and keeps it
  bool control_activated = false;

  // Listens again, so that clients are told this process's id rather than its parent's.
  void adopt_as_own() const;
  // False once the launch socket has been deleted or replaced, so that nobody can reach it.
  bool reachable() const;
  // Unlinks what this daemon bound, and lets the next one in.
  void withdraw();
};

// Listens, or returns nothing if another daemon does.
std::optional<Sockets> claim_sockets(const std::string& path);

// Returns in a child outside the caller's session; the caller's process exits with 0.
void detach();

}  // namespace omos::daemon
